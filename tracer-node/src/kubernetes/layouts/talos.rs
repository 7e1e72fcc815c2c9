//! Talos: kubelet runs in a container, on the node's network and with some of its directories.
//!
//! In `siderolabs/talos`, under `internal/app/machined/pkg`:
//! - `system/services/kubelet.go@2e735714d921`: the container's mounts.
//! - `controllers/k8s/kubelet_spec.go@03d5d322042d`: kubelet's flags and file.
//! - `controllers/k8s/internal/k8stemplates/testdata/kube-proxy-daemonset-with-config.yaml@257877c76611`,
//!   and beside it `kube-proxy-configmap.yaml@897bef633ec9`: kube-proxy.
//!
//! The pods' resolv.conf is from later releases, whose constant for it is `PodResolvConfPath`.

use super::{Layout, STUB_RESOLVER, UPSTREAM, kubelet_config};

const CONFIG: &str = "/etc/kubernetes/kubelet.yaml";
const RESOLV_CONF: &str = "/system/resolved/resolv.conf";
const SETTINGS: &str = "[10.96.0.10] cluster.local /system/resolved/resolv.conf [192.0.2.53]";

fn node() -> Layout {
    let mut node = Layout::new("/var/lib/kubelet");
    let config = kubelet_config("10.96.0.10", Some(RESOLV_CONF));
    let mounted = [(CONFIG, config.as_str()), (RESOLV_CONF, UPSTREAM)];
    let kubelet = node.contain(
        &format!("/usr/local/bin/kubelet --config={CONFIG}"),
        &mounted,
    );
    node.programs.push(kubelet);
    for (path, text) in mounted {
        node.write(path, text);
    }
    node.write("/etc/resolv.conf", STUB_RESOLVER);
    node.run_pod(
        "kube-system_kube-proxy-x7_u1",
        "kube-proxy",
        "/usr/local/bin/kube-proxy --config=/var/lib/kube-proxy/config.conf",
        &[(
            "/var/lib/kube-proxy/config.conf",
            "clusterCIDR: 10.244.0.0/16\nmode: nftables\n",
        )],
    );
    node.run_coredns("kube-system_coredns-5d_u2");
    node
}

#[test]
fn reads_a_worker() {
    let node = node();
    // A running kubelet's files are those in its own root.
    node.write(RESOLV_CONF, STUB_RESOLVER);
    assert_eq!(node.kubelet(), format!("running {SETTINGS}"));
    assert_eq!(
        node.kube_proxy(),
        "running nftables [10.244.0.0/16] kube-system/kube-proxy-x7"
    );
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
fn finds_a_stopped_kubelets_files_with_no_unit() {
    let mut node = node();
    node.stop("kubelet");
    assert_eq!(node.kubelet(), format!("stopped {SETTINGS}"));
}
