use std::time::Duration;

use tracer_model::node::{DnsServer, Forwarder};

use super::super::fixture::{Files, now};
use super::super::program::Program;

const BANNER: &str = ".:53\nCoreDNS-1.8.4\nlinux/amd64, go1.13.15, ";
const LOOP: &str = r#"[FATAL] plugin/loop: Loop (127.0.0.1:41362 -> :53) detected for zone ".", see https://coredns.io/plugins/loop#troubleshooting. Query: "HINFO 5391669234517916686.3719720434176950802.""#;
const WAITING: &str = r#"[INFO] plugin/ready: Still waiting on: "kubernetes""#;
const UPSTREAM: &str = "[ERROR] plugin/errors: 2 example.org. A: read udp 127.0.0.1:49539->127.0.0.1:1054: read: connection refused";
const VOLUMES: &str = "/var/lib/kubelet/pods/u1/volumes/kubernetes.io~configmap";

fn node(runs: &[(u64, &str)]) -> Files {
    let files = Files::new();
    for (run, (age, text)) in runs.iter().enumerate() {
        files.log(
            &format!("kube-system_coredns-1_u1/coredns/{run}.log"),
            *age,
            text,
        );
    }
    files
}

/// `uptime` is in seconds, or None if it is not running.
fn server(files: &Files, uptime: Option<u64>) -> DnsServer {
    let program = uptime.map(|seconds| Program {
        uptime: Some(Duration::from_secs(seconds)),
        pod_uid: Some("u1".into()),
        ..files.program("coredns -conf /etc/Corefile")
    });
    super::all(&files.pods(), program.as_slice(), now()).remove(0)
}

#[test]
fn a_loop_counts_only_while_it_ends_the_runs() {
    let crashed = server(&node(&[(200, &format!("{BANNER}\n{LOOP}"))]), None);
    assert_eq!(crashed.loop_line.as_deref(), Some(LOOP));
    assert_eq!(crashed.last_line.as_deref(), Some(LOOP));
    let restarted = node(&[(90, LOOP), (1, BANNER)]);
    assert!(server(&restarted, Some(1)).loop_line.is_some());
    assert_eq!(server(&restarted, Some(60)).loop_line, None);
    assert_eq!(server(&restarted, None).loop_line, None);
}

#[test]
fn only_recent_troubles_are_quoted() {
    let troubles = format!("{WAITING}\n{UPSTREAM}");
    let recent = server(&node(&[(3, &troubles)]), Some(600));
    assert_eq!(recent.api_line.as_deref(), Some(WAITING));
    assert_eq!(recent.upstream_line.as_deref(), Some(UPSTREAM));
    assert_eq!(recent.last_line, None);
    let old = server(&node(&[(300, &troubles)]), Some(600));
    assert_eq!((old.api_line, old.upstream_line), (None, None));
}

#[test]
fn waiting_during_a_good_start_is_no_trouble() {
    let files = node(&[(1, &format!("{WAITING}\n{BANNER}"))]);
    assert_eq!(server(&files, Some(2)).api_line, None);
}

#[test]
fn the_corefile_in_use_beats_the_volumes() {
    let files = node(&[(1, BANNER)]);
    assert_eq!(server(&files, None).forwarders, None);
    files.write(
        &format!("{VOLUMES}/c/..data/Corefile"),
        ". {\n forward . /volume\n}",
    );
    files.link(&format!("{VOLUMES}/c/Corefile"), "..data/Corefile");
    files.write("/etc/Corefile", ". {\n forward . /in-use\n}");
    let file = |path: &str| Some(vec![Forwarder::File(path.into())]);
    assert_eq!(server(&files, None).forwarders, file("/volume"));
    assert_eq!(server(&files, Some(60)).forwarders, file("/in-use"));
}

#[test]
fn ignores_pods_that_are_gone_or_are_not_the_clusters_dns() {
    let files = node(&[(1, LOOP)]);
    files.log("shop_coredns-2_u2/coredns/0.log", 1, LOOP);
    files.log(
        "kube-system_coredns-autoscaler-3_u3/autoscaler/0.log",
        1,
        "",
    );
    files.log(
        "kube-system_node-local-dns-4_u4/node-cache/0.log",
        1,
        BANNER,
    );
    for uid in ["u2", "u3", "u4"] {
        files.write(&format!("/var/lib/kubelet/pods/{uid}/etc-hosts"), "");
    }
    let servers = super::all(&files.pods(), &[], now());
    let found: Vec<_> = servers
        .iter()
        .map(|it| (it.uid.as_str(), it.node_local))
        .collect();
    assert_eq!(found, [("u4", true)]);
}
