//! k3s: one process, with its command line erased, is kubelet and kube-proxy too.
//!
//! - `k3s-io/k3s cmd/k3s/main.go@0208f16b5fea`: the process is `k3s-server` or `k3s-agent`.
//! - `k3s-io/k3s pkg/cli/agent/agent.go@0658e0c58c23`: the erased line.
//! - `k3s-io/k3s pkg/daemons/agent/agent.go@028bbc7745b6`: `kube-proxy-arg`; kube-proxy can be off.
//! - `k3s-io/k3s pkg/daemons/agent/agent_linux.go@00014d2846a2`: both components' flags.
//! - `k3s-io/k3s manifests/coredns.yaml@0064a39615fc`: CoreDNS, from before its `import` lines.
//!
//! The drop-in's name is from a later `agent.go`, and the imports from users' Corefiles.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use tracer_model::net::Protocol;
use tracer_model::node::Socket;

use super::{Layout, STUB_RESOLVER, UPSTREAM, kubelet_config};
use crate::kubernetes::program::Program;

const CONFIG: &str = "/etc/rancher/k3s/config.yaml";
const DEFAULTS: &str = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf";
const RESOLV_CONF: &str = "/run/systemd/resolve/resolv.conf";

fn node() -> Layout {
    let mut node = Layout::new("/var/lib/kubelet");
    node.programs.push(Program {
        name: "k3s-server".to_owned(),
        ..node.files.program("'/usr/local/bin/k3s server'")
    });
    node.write(
        CONFIG,
        "cluster-cidr: 10.42.0.0/16\nservice-cidr: 10.43.0.0/16\n",
    );
    node.files
        .write(DEFAULTS, kubelet_config("10.43.0.10", Some(RESOLV_CONF)))
        .backdate(DEFAULTS, 3580);
    node.write("/etc/resolv.conf", STUB_RESOLVER);
    node.write(RESOLV_CONF, UPSTREAM);
    node.write("/var/lib/cni/results/cbr0-77aa-eth0", "{}");
    let corefile = ".:53 {\n kubernetes cluster.local in-addr.arpa\n \
        hosts /etc/coredns/NodeHosts {\n  fallthrough\n }\n import /etc/coredns/custom/*.override\n \
        forward . /etc/resolv.conf\n}\nimport /etc/coredns/custom/*.server\n";
    node.run_pod(
        "kube-system_coredns-5d_u1",
        "coredns",
        "/coredns -conf /etc/coredns/Corefile",
        &[
            ("/etc/coredns/Corefile", corefile),
            (
                "/etc/coredns/custom/a.override",
                "forward lan 192.0.2.1 {\n force_tcp\n}",
            ),
            (
                "/etc/coredns/custom/b.server",
                "corp:53 {\n forward . 192.0.2.2\n}",
            ),
        ],
    );
    node
}

#[test]
fn reads_a_server() {
    let node = node();
    assert_eq!(
        node.kubelet(),
        format!("running [10.43.0.10] cluster.local {RESOLV_CONF} [192.0.2.53]")
    );
    let set_by = node.read().kubelet.unwrap().resolv_conf.unwrap().set_by;
    assert_eq!(set_by.to_string(), format!("resolvConf in {DEFAULTS}"));
    assert_eq!(node.service_ranges(), "[10.43.0.0/16]");
    assert_eq!(node.pod_names(), ["kube-system/coredns-5d"]);
    assert_eq!(
        node.dns_servers(),
        ["running kube-system/coredns-5d cluster.local corp lan"]
    );
    assert!(!node.read().dns_servers[0].forwards_over_tcp);
    assert_eq!(node.cni_results(), ["/var/lib/cni/results"]);
}

#[test]
fn its_kube_proxy_counts_only_if_it_answers_where_it_was_told_to() {
    let mut node = node();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let local = listener.local_addr().unwrap();
    node.write(
        &format!("{CONFIG}.d/proxy.yaml"),
        &format!("kube-proxy-arg: [proxy-mode=nftables, 'metrics-bind-address={local}']"),
    );
    assert_eq!(node.read().kube_proxy, None);

    node.sockets.push(Socket {
        protocol: Protocol::Tcp,
        local,
        peer: None,
        ipv6_only: false,
        queued: 0,
        capacity: 0,
    });
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = BufReader::new(&stream).lines().map_while(Result::ok);
            request.find(String::is_empty);
            let body = "kubeproxy_sync_proxy_rules_last_timestamp_seconds 1\n";
            let _ = write!(stream, "HTTP/1.0 200 OK\r\n\r\n{body}");
        }
    });
    // A busy machine can miss the deadline for the answer.
    let proxy = (0..20).find_map(|_| node.read().kube_proxy).unwrap();
    assert!(proxy.running);
    assert_eq!(proxy.mode.unwrap(), "nftables");
    assert_eq!(proxy.pod_ranges[0].to_string(), "10.42.0.0/16");
}

#[test]
fn a_drop_in_is_in_doubt_until_kubelet_has_started() {
    let node = node();
    node.write(
        &DEFAULTS.replace("00-k3s-defaults", "10-own"),
        "clusterDNS: [",
    );
    assert_eq!(node.read().kubelet.unwrap().flaw, None);
    node.files.backdate(DEFAULTS, 3700);
    assert!(node.read().kubelet.unwrap().flaw.is_some());
}

#[test]
fn a_file_that_it_started_with_is_no_flaw() {
    let node = node();
    let flaw = || node.read().kubelet.unwrap().flaw.map(|flaw| flaw.path);
    node.write(CONFIG, "beyond: [our parser");
    assert_eq!(flaw(), None);
    node.files.backdate(CONFIG, 60);
    assert_eq!(flaw().as_deref(), Some(CONFIG));
}
