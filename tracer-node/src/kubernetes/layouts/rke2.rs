//! RKE2: k3s's agent, with kubelet as its child and kube-proxy as a static pod.
//!
//! - `rancher/rke2 pkg/executor/staticpod/staticpod.go@003f022f81d2`: how each is started.
//! - `rancher/rke2 bundle/lib/systemd/system/rke2-agent.service@1a821cd3dea3`: the unit.
//! - `k3s-io/k3s pkg/daemons/agent/agent_linux.go@00014d2846a2`: both components' flags.

use super::{Layout, UPSTREAM, kubelet_config};

const DROP_INS: &str = "/var/lib/rancher/rke2/agent/etc/kubelet.conf.d";

fn node() -> Layout {
    let mut node = Layout::new("/var/lib/kubelet");
    node.run("/usr/local/bin/rke2 agent");
    node.run(&format!(
        "kubelet --volume-plugin-dir=/var/lib/kubelet/volumeplugins --config-dir={DROP_INS}"
    ));
    node.write(
        &format!("{DROP_INS}/00-rke2-defaults.conf"),
        &kubelet_config("10.43.0.10", Some("/etc/resolv.conf")),
    );
    node.write("/etc/resolv.conf", UPSTREAM);
    node.run_pod(
        "kube-system_kube-proxy-a_0b9f7c1e52aa4d0c9a553c1f0e6d7b21",
        "kube-proxy",
        "kube-proxy --cluster-cidr=10.42.0.0/16 --proxy-mode=iptables",
        &[],
    );
    node.run_coredns("kube-system_rke2-coredns-5d_u1");
    node.pod("kube-system_rke2-coredns-autoscaler-7f_u2", "autoscaler");
    node
}

#[test]
fn reads_an_agent() {
    let node = node();
    assert_eq!(
        node.kubelet(),
        "running [10.43.0.10] cluster.local /etc/resolv.conf [192.0.2.53]"
    );
    assert_eq!(
        node.kube_proxy(),
        "running iptables [10.42.0.0/16] kube-system/kube-proxy-a"
    );
    assert_eq!(
        node.dns_servers(),
        ["running kube-system/rke2-coredns-5d cluster.local"]
    );
    assert_eq!(node.pod_names()[0], "kube-system/kube-proxy-a");
}

#[test]
fn rke2_alone_is_no_kubelet() {
    let mut node = node();
    node.stop("kubelet");
    assert_eq!(
        node.kubelet(),
        "stopped [10.43.0.10] cluster.local /etc/resolv.conf [192.0.2.53]"
    );
}
