//! MicroK8s: `kubelite` is every component, and each has a file of arguments.
//!
//! In `canonical/microk8s`:
//! - `build-scripts/components/kubernetes/patches/v1.35.0/0000-Kubelite-integration.patch@f07d42124fed`:
//!   kubelite's flags, and how it reads the files.
//! - `microk8s-resources/default-args/kubelite@8798e10189e0`, and beside it `kubelet@0b9e05c107b2`,
//!   `kube-proxy@28f591483c85` and `kube-apiserver@0071dd1df814`: the files.
//! - `snap/snapcraft.yaml@006db1c550f3`: where a strictly confined snap's directories really are.
//!
//! `canonical/microk8s-core-addons addons/dns/enable@153eff6c6a2e` adds kubelet's DNS flags.

use super::{Layout, STUB_RESOLVER, UPSTREAM};

const ARGS: &str = "/var/snap/microk8s/8612/args";
const SETTINGS: &str =
    "[10.152.183.10] cluster.local /run/systemd/resolve/resolv.conf [192.0.2.53]";
const DNS_SERVER: &str = "running kube-system/coredns-5d cluster.local";

fn node(logs: &'static str, has_control_plane: bool) -> Layout {
    let mut node = Layout::new("/var/snap/microk8s/common/var/lib/kubelet");
    node.logs = logs;
    node.run(&format!(
        "/snap/microk8s/8612/kubelite --proxy-args-file={ARGS}/kube-proxy \
         --kubelet-args-file={ARGS}/kubelet --apiserver-args-file={ARGS}/kube-apiserver \
         --start-control-plane={has_control_plane}"
    ));
    node.files.link("/var/snap/microk8s/current", "8612");
    let arguments = |name, text| node.write(&format!("{ARGS}/{name}"), text);
    arguments(
        "kubelet",
        "--root-dir=${SNAP_COMMON}/var/lib/kubelet\n--eviction-hard=\"memory.available<100Mi\"\n\
         --resolv-conf=/run/systemd/resolve/resolv.conf\n--cluster-domain=cluster.local\n\
         --cluster-dns=10.152.183.10\n",
    );
    arguments(
        "kube-proxy",
        "--cluster-cidr=10.1.0.0/16\n--profiling=false\n",
    );
    arguments(
        "kube-apiserver",
        "--service-cluster-ip-range=10.152.183.0/24\n",
    );
    node.write("/etc/resolv.conf", STUB_RESOLVER);
    node.write("/run/systemd/resolve/resolv.conf", UPSTREAM);
    node.run_coredns("kube-system_coredns-5d_u1");
    // Only kubelet's own directory shows that this one was deleted.
    node.write(
        &format!("{logs}/kube-system_coredns-old_u0/coredns/0.log"),
        "",
    );
    node
}

#[test]
fn reads_a_classic_snap() {
    let node = node("/var/log/pods", true);
    assert_eq!(node.kubelet(), format!("running {SETTINGS}"));
    assert_eq!(node.kube_proxy(), "running iptables [10.1.0.0/16] embedded");
    assert_eq!(node.service_ranges(), "[10.152.183.0/24]");
    assert_eq!(node.dns_servers(), [DNS_SERVER]);
}

#[test]
fn reads_a_strictly_confined_worker() {
    let node = node("/var/snap/microk8s/common/var/log/pods", false);
    let results = "/var/snap/microk8s/common/var/lib/cni/results";
    node.write(&format!("{results}/k8s-pod-network-77aa-eth0"), "{}");
    assert_eq!(node.pod_names()[0], "kube-system/coredns-5d");
    assert_eq!(node.dns_servers(), [DNS_SERVER]);
    assert_eq!(node.service_ranges(), "[]");
    assert_eq!(node.cni_results(), [results]);
}

#[test]
fn reads_a_stopped_snap() {
    let mut node = node("/var/log/pods", true);
    node.stop("kubelite");
    assert_eq!(node.kubelet(), format!("stopped {SETTINGS}"));
    assert_eq!(node.read().kube_proxy, None);
}

#[test]
fn arguments_that_cannot_be_read_are_not_taken_to_be_none() {
    let mut node = Layout::new("/var/lib/kubelet");
    node.run("kubelite");
    assert_eq!(node.read().kubelet, None);
}
