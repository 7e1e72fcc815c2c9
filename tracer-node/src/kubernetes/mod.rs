//! What a node knows about Kubernetes with no API server: processes, files and logs.
//!
//! Everything here can become evidence, so what cannot be known is left out rather than guessed.
//! Several nodes may share a kernel, so a process counts only in the node's network namespace.

mod cni_cache;
mod datapath;
mod dns_server;
#[cfg(test)]
mod fixture;
mod flags;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub(crate) mod http;
mod k0s;
mod kube_proxy;
mod kubelet;
#[cfg(test)]
mod layouts;
mod logs;
mod microk8s;
mod pods;
mod program;
mod rancher;
mod sandboxes;
mod workload;
mod yaml;

use std::time::SystemTime;

use tracer_model::node::{Kubernetes, NetnsId, Socket};

pub use self::cni_cache::read_host_ports;
use self::pods::Pods;
pub use self::pods::{PodDirectory, is_a_pods, node_root, pod_directories};
use self::program::Program;
use self::rancher::Rancher;
pub use self::sandboxes::Sandboxes;
use crate::host::{Process, Root};
pub use workload::workload_of;

/// How the names of the components' processes begin, and of those that embed them.
const PROGRAMS: [&str; 6] = [
    "kubelet",
    "kube-proxy",
    "kube-apiserver",
    "kubelite",
    "k3s",
    "rke2",
];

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
    let is_wanted = |process: &&Process| PROGRAMS.iter().any(|it| process.name.starts_with(it));
    let wanted = on_node.iter().copied().filter(is_wanted);
    let programs: Vec<_> = wanted.filter_map(Program::of).collect();
    let dns_programs = dns_server::programs(processes);
    Kubernetes {
        datapath: datapath::find(root, &on_node),
        ..read_components(root, &programs, &dns_programs, sockets, now)
    }
}

fn read_components(
    root: &Root,
    programs: &[Program],
    dns_programs: &[Program],
    sockets: &[Socket],
    now: SystemTime,
) -> Kubernetes {
    let named = |name: &str| programs.iter().find(|program| program.name == name);
    let running = |name: &str| {
        let in_kubelite = || microk8s::component(named("kubelite")?, name);
        named(name).cloned().or_else(in_kubelite)
    };

    let rancher = Rancher::find(root, programs);
    let (kubelet, kubelet_directory) = kubelet::read(root, running("kubelet"), &rancher);
    let pods = Pods::read(root, &kubelet_directory, kubelet.as_ref());
    let service_ranges = match (running("kube-apiserver"), &rancher) {
        (Some(server), _) => server.flags.list("service-cluster-ip-range"),
        (None, Some(rancher)) if rancher.is_running() => rancher.flags.list("service-cidr"),
        _ => Vec::new(),
    };
    let embedded_proxy = rancher.as_ref().and_then(Rancher::embedded_kube_proxy);
    Kubernetes {
        kubelet,
        kube_proxy: kube_proxy::read(&pods, running("kube-proxy"), embedded_proxy, sockets, now),
        dns_servers: dns_server::all(&pods, dns_programs, now),
        service_ranges,
        datapath: None,
    }
}
