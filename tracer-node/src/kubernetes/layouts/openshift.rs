//! OpenShift: CRI-O, Multus, a DNS server on port 5353, and usually no kube-proxy.
//!
//! - `openshift/machine-config-operator templates/worker/01-worker-kubelet/_base/units/kubelet.service.yaml@0195012bfa71`,
//!   and near it `files/kubelet.yaml@04f3fea9907d`: kubelet's flags and file.
//! - `openshift/machine-config-operator templates/common/on-prem/files/coredns.yaml@12c1f5e672f1`:
//!   the node's own CoreDNS.
//! - `openshift/cluster-dns-operator pkg/manifests/assets/dns/daemonset.yaml@0a457858cc29` and
//!   `pkg/operator/controller/controller_dns_configmap.go@061cf58ff809`: the cluster's.
//! - `openshift/cluster-network-operator bindata/kube-proxy/kube-proxy.yaml@07bc4e2cb3e0` and
//!   `bindata/network/multus/multus.yaml@002059adcb13`: kube-proxy, and Multus's cache.
//! - `cri-o/cri-o internal/config/nsmgr/nsmgr_linux.go@15bf5274e533` and
//!   `internal/lib/sandbox/infra.go@2946012f68b1`: a sandbox's namespace and resolv.conf.
//! - `cri-o/ocicni pkg/ocicni/ocicni.go@0248397dbfcf` and
//!   `containernetworking/cni libcni/api.go@0036b628e1bf`: what the result cache holds.

use tracer_model::node::Forwarder;

use super::{COREFILE, Layout, UPSTREAM, kubelet_config};
use crate::host::Process;
use crate::kubernetes::{Sandboxes, datapath};

const SETTINGS: &str = "[172.30.0.10] cluster.local /etc/resolv.conf [192.0.2.53]";

fn node() -> Layout {
    let mut node = Layout::new("/var/lib/kubelet");
    let flags = "--config=/etc/kubernetes/kubelet.conf --kubeconfig=/var/lib/kubelet/kubeconfig";
    node.run(&format!("/usr/bin/kubelet {flags}"));
    node.write(
        "/etc/systemd/system/kubelet.service",
        &format!("ExecStart=/usr/bin/hyperkube \\\n  kubelet \\\n  {flags} \\\n  --v=${{LEVEL}}\n"),
    );
    node.write(
        "/etc/kubernetes/kubelet.conf",
        &kubelet_config("172.30.0.10", None),
    );
    node.write("/etc/resolv.conf", UPSTREAM);
    let corefile = "# corp\ncorp:5353 lan:5353 {\n forward . 192.0.2.2 {\n  policy random\n }\n}\n\
        .:5353 {\n log . {\n  class error\n }\n kubernetes cluster.local in-addr.arpa ip6.arpa {\n  \
        pods insecure\n }\n forward . /etc/resolv.conf {\n  policy sequential\n }\n}\n\
        hostname.bind:5353 {\n chaos\n}\n";
    let path = "/etc/coredns/Corefile";
    let command = format!("coredns -conf {path}");
    node.run_pod(
        "openshift-dns_dns-default-x7_u1",
        "dns",
        &command,
        &[(path, corefile)],
    );
    node.run_pod(
        "openshift-kni-infra_coredns-a_u2",
        "coredns",
        &command,
        &[(path, COREFILE)],
    );
    node
}

#[test]
fn reads_a_worker_with_ovn_kubernetes() {
    let node = node();
    assert_eq!(node.kubelet(), format!("running {SETTINGS}"));
    assert_eq!(node.read().kube_proxy, None);
    assert_eq!(
        node.dns_servers(),
        ["running openshift-dns/dns-default-x7 cluster.local corp lan"]
    );
    let inherited = Forwarder::File("/etc/resolv.conf".into());
    assert_eq!(node.read().dns_servers[0].forwarders, Some(vec![inherited]));
    assert_eq!(
        node.pod_names(),
        [
            "openshift-dns/dns-default-x7",
            "openshift-kni-infra/coredns-a"
        ]
    );
    let ovnkube = Process {
        pid: 0,
        name: "ovnkube".into(),
        netns: 1,
    };
    assert_eq!(
        datapath::find(&node.files.root, &[&ovnkube]).unwrap(),
        "OVN-Kubernetes"
    );
}

#[test]
fn finds_a_stopped_kubelets_file_by_the_unit() {
    let mut node = node();
    node.stop("kubelet");
    assert_eq!(node.kubelet(), format!("stopped {SETTINGS}"));
}

#[test]
fn finds_the_kube_proxy_that_serves_other_network_plugins() {
    let mut node = node();
    let config = "clusterCIDR: 10.128.0.0/14\nmode: iptables\n";
    node.run_pod(
        "openshift-kube-proxy_openshift-kube-proxy-x7_u3",
        "kube-proxy",
        "/usr/bin/kube-proxy --config=/config/kube-proxy-config.yaml",
        &[("/config/kube-proxy-config.yaml", config)],
    );
    node.config_map("u3", "config/kube-proxy-config.yaml", config);
    let settings = "iptables [10.128.0.0/14] openshift-kube-proxy/openshift-kube-proxy-x7";
    assert_eq!(node.kube_proxy(), format!("running {settings}"));
    node.stop("kube-proxy");
    assert_eq!(node.kube_proxy(), format!("stopped {settings}"));
}

#[test]
fn knows_a_pod_that_has_no_process() {
    let node = node();
    let result = r#"{"kind":"cniCacheV1","containerId":"77aa","ifName":"eth0",
        "netns":"/var/run/netns/8b86-77c8","cniArgs":[["IgnoreUnknown","1"],["K8S_POD_UID","u1"]]}"#;
    node.write("/var/lib/cni/results/multus-cni-network-77aa-eth0", result);
    node.write(
        "/var/lib/cni/multus/results/ovn-kubernetes-77aa-eth0",
        result,
    );
    node.write(
        "/run/containers/storage/overlay-containers/77aa/userdata/resolv.conf",
        UPSTREAM,
    );
    assert_eq!(
        node.cni_results(),
        ["/var/lib/cni/results", "/var/lib/cni/multus/results"]
    );

    let sandboxes = Sandboxes::on(&node.files.root);
    let sandbox = sandboxes.named("8b86-77c8").unwrap();
    assert_eq!(sandbox.pod_uid, "u1");
    assert_eq!(sandboxes.resolv_conf(sandbox).as_deref(), Some(UPSTREAM));
    assert!(sandboxes.named("another").is_none());
}
