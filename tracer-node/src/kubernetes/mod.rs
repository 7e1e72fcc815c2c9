//! What a node knows about Kubernetes with no API server: processes, files and logs.
//!
//! Everything here can become evidence, so what cannot be known is left out rather than guessed.
//! Several nodes may share a kernel, so a process counts only in the node's network namespace.

mod datapath;
mod dns_server;
#[cfg(test)]
mod fixture;
mod flags;
mod kube_proxy;
mod kubelet;
mod logs;
mod pods;
mod program;
mod rancher;
mod yaml;

use std::time::SystemTime;

use tracer_model::node::{Kubernetes, NetnsId, Socket};

#[cfg(feature = "fuzzing")]
pub use self::dns_server::corefile::zones;
#[cfg(feature = "fuzzing")]
pub use self::kube_proxy::metrics::Metrics;
use self::pods::Pods;
pub use self::pods::{PodDirectory, is_a_pods, node_root, pod_directories};
use self::program::Program;
use self::rancher::Rancher;
use crate::host::{Process, Root};

/// The calling thread must be in the node's network namespace, whose `sockets` these are. If one
/// of them listens on kube-proxy's metrics port, this sends it requests; otherwise it sends nothing.
pub fn read_kubernetes(
    root: &Root,
    processes: &[Process],
    node: NetnsId,
    sockets: &[Socket],
) -> Kubernetes {
    let now = SystemTime::now();
    let on_node: Vec<_> = processes.iter().filter(|it| it.netns == node).collect();
    let running = |name: &str| {
        let named = on_node.iter().filter(|process| process.name == name);
        named.copied().find_map(Program::of)
    };

    let rancher = Rancher::find(root, &on_node);
    let (kubelet, kubelet_directory) = kubelet::read(root, running("kubelet"), &rancher);
    let pods = Pods::read(root, &kubelet_directory, kubelet.as_ref());
    let service_ranges = match (running("kube-apiserver"), &rancher) {
        (Some(server), _) => server.flags.list("service-cluster-ip-range"),
        (None, Some(rancher)) if rancher.running => rancher.flags.list("service-cidr"),
        _ => Vec::new(),
    };
    Kubernetes {
        kubelet,
        kube_proxy: kube_proxy::read(&pods, running("kube-proxy"), sockets, now),
        dns_servers: dns_server::all(&pods, &dns_server::programs(processes), now),
        service_ranges,
        datapath: datapath::find(root, &on_node),
    }
}
