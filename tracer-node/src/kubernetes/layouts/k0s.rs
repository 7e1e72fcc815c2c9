//! k0s: kubelet is its child, with all files in k0s's own directories.
//!
//! - `k0sproject/k0s pkg/component/worker/kubelet.go@01426c020be3`: kubelet's flags and file.
//! - `k0sproject/k0s pkg/component/worker/kubelet.go@a9f46b46a8d0`: the file's earlier place.
//! - `k0sproject/k0s pkg/config/cfgvars.go@0b0cbe45f16b`: the directories, and their flags.
//! - `k0sproject/k0s pkg/install/service.go@008c5a48a158`: the units' names.
//! - `k0sproject/k0s pkg/component/controller/kubeproxy.go@0220baaa54db`: kube-proxy.

use super::{Layout, STUB_RESOLVER, UPSTREAM, kubelet_config};

const RESOLV_CONF: &str = "/run/systemd/resolve/resolv.conf";
const KUBE_PROXY: &str = "running iptables [10.244.0.0/16] kube-system/kube-proxy-x7";

fn node(state: &'static str, config: &str) -> Layout {
    let mut node = Layout::new(state);
    node.run(&format!(
        "/var/lib/k0s/bin/kubelet --root-dir={state} --config={config}"
    ));
    node.write(config, &kubelet_config("10.96.0.10", Some(RESOLV_CONF)));
    node.write("/etc/resolv.conf", STUB_RESOLVER);
    node.write(RESOLV_CONF, UPSTREAM);
    // Left by an earlier installation, and no list of this one's pods.
    node.write("/var/lib/kubelet/pods/u0/etc-hosts", "");
    node.run_pod(
        "kube-system_kube-proxy-x7_u1",
        "kube-proxy",
        "/usr/local/bin/kube-proxy --config=/var/lib/kube-proxy/config.conf",
        &[(
            "/var/lib/kube-proxy/config.conf",
            "clusterCIDR: 10.244.0.0/16\nfeatureGates:\nmode: \"iptables\"\niptables: {\"syncPeriod\":\"0s\"}\n",
        )],
    );
    node.run_coredns("kube-system_coredns-5d_u2");
    node
}

#[test]
fn reads_a_worker() {
    let node = node("/var/lib/k0s/kubelet", "/run/k0s/kubelet/config.yaml");
    assert_eq!(
        node.kubelet(),
        format!("running [10.96.0.10] cluster.local {RESOLV_CONF} [192.0.2.53]")
    );
    assert_eq!(node.kube_proxy(), KUBE_PROXY);
    assert_eq!(
        node.dns_servers(),
        ["running kube-system/coredns-5d cluster.local"]
    );
    assert_eq!(
        node.pod_names(),
        ["kube-system/coredns-5d", "kube-system/kube-proxy-x7"]
    );
}

#[test]
fn finds_a_stopped_kubelets_files_by_the_unit() {
    for (flags, state, config) in [
        ("", "/var/lib/k0s/kubelet", "/run/k0s/kubelet/config.yaml"),
        (
            "--kubelet-root-dir=/k",
            "/k",
            "/run/k0s/kubelet/config.yaml",
        ),
        ("--data-dir=/d", "/d/kubelet", "/d/kubelet-config.yaml"),
    ] {
        let mut node = node(state, config);
        let unit = format!("ExecStart=/usr/local/bin/k0s worker {flags}");
        node.write("/etc/systemd/system/k0sworker.service", &unit);
        node.stop("kubelet");
        assert_eq!(
            node.kubelet(),
            "stopped [10.96.0.10] cluster.local unknown",
            "{flags}"
        );
        assert_eq!(node.kube_proxy(), KUBE_PROXY, "{flags}");
    }
}
