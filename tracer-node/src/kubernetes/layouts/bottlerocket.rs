//! Bottlerocket: kubelet is a systemd service, whose files are rendered from templates.
//!
//! - `bottlerocket-os/bottlerocket packages/kubernetes-1.23/kubelet-exec-start-conf@2b3682c5c109`:
//!   kubelet's flags.
//! - `bottlerocket-os/bottlerocket-core-kit packages/kubernetes-1.33/kubelet-config@097546f310f8`:
//!   its file.
//!
//! kube-proxy is EKS's, whose manifest is known only from what its users have published.

use super::{Layout, STUB_RESOLVER, UPSTREAM, kubelet_config};

const SETTINGS: &str = "[10.100.0.10] cluster.local /run/netdog/resolv.conf [192.0.2.53]";
const PROXY_CONFIG: &str = "clusterCIDR: \"\"\nmetricsBindAddress: 0.0.0.0:10249\nmode: \"ipvs\"\n";

fn node() -> Layout {
    let mut node = Layout::new("/var/lib/kubelet");
    let command = "/usr/bin/kubelet --kubeconfig /etc/kubernetes/kubelet/kubeconfig \
        --config /etc/kubernetes/kubelet/config --root-dir /var/lib/kubelet";
    node.run(command);
    node.write(
        "/etc/systemd/system/kubelet.service.d/exec-start.conf",
        &format!(
            "[Service]\nExecStart=\nExecStart={command} \\\n  --node-labels \"${{NODE_LABELS}}\"\n"
        ),
    );
    let config = kubelet_config("10.100.0.10", Some("\"/run/netdog/resolv.conf\""));
    node.write("/etc/kubernetes/kubelet/config", &format!("---\n{config}"));
    node.write("/etc/resolv.conf", STUB_RESOLVER);
    node.write("/run/netdog/resolv.conf", UPSTREAM);
    node.run_pod(
        "kube-system_kube-proxy-x7_u1",
        "kube-proxy",
        "kube-proxy --v=2 --config=/var/lib/kube-proxy-config/config",
        &[("/var/lib/kube-proxy-config/config", PROXY_CONFIG)],
    );
    node.config_map("u1", "config/config", PROXY_CONFIG);
    node
}

#[test]
fn reads_a_worker() {
    let node = node();
    assert_eq!(node.kubelet(), format!("running {SETTINGS}"));
    assert_eq!(
        node.kube_proxy(),
        "running ipvs [] kube-system/kube-proxy-x7"
    );
    assert_eq!(node.pod_names(), ["kube-system/kube-proxy-x7"]);
}

#[test]
fn finds_the_files_of_what_has_stopped() {
    let mut node = node();
    node.programs.clear();
    assert_eq!(node.kubelet(), format!("stopped {SETTINGS}"));
    assert_eq!(
        node.kube_proxy(),
        "stopped ipvs [] kube-system/kube-proxy-x7"
    );
}
