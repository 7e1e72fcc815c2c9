//! Takes the snapshot, and keeps the handles that probing needs.
//!
//! It comes from netlink, `/proc` and kubelet's files, so it works when the cluster does not.

#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod ipsec;
mod link;
mod namespace;
mod neighbours;
mod netkit;
mod pod_reading;
mod pods;
mod programs;
mod proxy_needs;
mod route;
mod routing_rules;
mod sysctl;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use ipnet::IpNet;
use pod_reading::add_pods;
use proxy_needs::add_missing_features;
use route::{read_neighbour_tables, read_routes};
use tracer_model::net::Protocol;
use tracer_model::netfilter::Interest;
use tracer_model::node::{NetnsId, Node, ResolvConf};
use tracer_model::text::{HostName, text};

use super::kubernetes::{PodDirectory, node_root, pod_directories};
use crate::host::{Netns, Process, Root};
use crate::kubernetes::{read_host_ports, read_kubernetes};
use crate::netfilter::{Memo, read_conntrack, read_ipvs, read_rules};
use crate::platform::abi::NETLINK_ROUTE;
use crate::platform::{Connection, require_spare_files};

/// Many a reader takes what it cannot open to be absent, so none may run short of open files.
const FILES_FOR_READING: usize = 16;

/// What a run needs beyond the usual.
#[derive(Clone, Default)]
pub struct Focus {
    /// A namespace that the operator named, which counts however it is wired.
    pub netns: Option<Netns>,
    /// The Services whose own chains are read even on a large node.
    pub interest: Interest,
    /// Service addresses whose UDP conntrack entries matter, besides those of DNS.
    pub addresses: Vec<IpAddr>,
    /// What the API calls this node, to use in place of its host name.
    pub node_name: Option<HostName>,
    /// The pod ranges that the API has assigned to nodes.
    pub pod_ranges: Vec<IpNet>,
    /// Those on which an eBPF datapath's policies are asked for a ruling.
    pub flows: Vec<tracer_model::node::Flow>,
}

pub struct Survey {
    pub node: Arc<Node>,
    pub processes: Vec<Process>,
    pub pod_directories: Vec<PodDirectory>,
    /// Where the node's own files are.
    pub root: Root,
    handles: HashMap<NetnsId, Handle>,
}

struct Handle {
    netns: Netns,
    resolv_conf: Option<Arc<str>>,
}

impl Survey {
    pub fn take(focus: &Focus) -> Result<Self> {
        Self::take_with_every_service_if(focus, |_| false)
    }

    /// Goes on to read every Service's rules, if `is_needed` says so of the node without them.
    pub fn take_with_every_service_if(
        focus: &Focus,
        is_needed: impl FnOnce(&Node) -> bool,
    ) -> Result<Self> {
        Self::read(focus, is_needed).context("cannot read this node's network")
    }

    /// For a focus that has gained addresses. It reads only conntrack again if it can.
    pub fn widen(mut self, focus: &Focus) -> Result<Self> {
        match Arc::get_mut(&mut self.node) {
            Some(node) => add_conntrack(node, focus),
            None => return Self::take(focus),
        }
        Ok(self)
    }

    pub fn handle(&self, id: NetnsId) -> Option<&Netns> {
        Some(&self.handles.get(&id)?.netns)
    }

    /// The file's text, of which the snapshot has only one reading.
    pub fn resolv_conf(&self, id: NetnsId) -> Option<Arc<str>> {
        self.handles.get(&id)?.resolv_conf.clone()
    }

    fn read(focus: &Focus, needs_every_service: impl FnOnce(&Node) -> bool) -> Result<Self> {
        require_spare_files(FILES_FOR_READING)?;
        let (taken_ns, own) = (crate::kernel::now_ns(), Netns::current()?);
        // On a large node the rules take as long as all the rest.
        let interest = focus.interest.clone();
        let rules = std::thread::Builder::new().spawn(move || {
            let mut memo = Memo::default();
            (read_rules(&interest, &mut memo), memo)
        })?;
        let (root, processes) = (node_root(own.id), Process::all());
        let route = Connection::open(NETLINK_ROUTE)?;
        let mut node = Node {
            taken_ns,
            taken_unix_ms: UNIX_EPOCH
                .elapsed()
                .map_or(0, |time| time.as_millis() as u64),
            kernel: nix::sys::utsname::uname()?
                .release()
                .to_string_lossy()
                .into_owned()
                .into(),
            boot_id: std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
                .ok()
                .map(|id| id.trim().into()),
            host: namespace::outline(own.id, &route)?,
            ipvs: read_ipvs(),
            neighbour_tables: read_neighbour_tables(&route)?,
            ..Node::default()
        };
        node.host.routes = read_routes(&route)?;
        namespace::complete(&mut node.host, &route)?;
        sysctl::add_node_settings(&mut node.host.sysctls);
        // Asked for again, as a kernel without udp_diag leaves the node's own list unknown.
        let listeners = crate::platform::sockets(Protocol::Tcp).unwrap_or_default();
        node.kubernetes = read_kubernetes(&root, &processes, own.id, &listeners);
        node.host_ports = read_host_ports(&root);
        node.host.name = nix::unistd::gethostname()?
            .to_string_lossy()
            .into_owned()
            .into();
        let resolv_conf = root.read("/etc/resolv.conf").ok().map(Arc::from);
        node.host.resolv_conf = resolv_conf.as_deref().map(ResolvConf::parse);

        let pod_directories = pod_directories(&root, node.kubernetes.kubelet.as_ref());
        let mut handles = add_pods(
            &mut node,
            (&own, &route),
            &root,
            &processes,
            &pod_directories,
            focus,
        )?;
        handles.insert(
            own.id,
            Handle {
                netns: own,
                resolv_conf,
            },
        );
        let (rules, mut memo) = rules
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let gaps_in_rules = namespace::set_rules(&mut node.host, rules);
        node.gaps.extend_from_slice(&gaps_in_rules);
        if let Some(name) = &focus.node_name {
            node.host.name.clone_from(name);
        }
        if node.has_its_pods_in(&focus.pod_ranges) {
            node.assigned_pod_ranges.clone_from(&focus.pod_ranges);
        }
        crate::cilium::add_to(&mut node, &root, &focus.flows);
        for pod in &mut node.pods {
            pod.workload = crate::kubernetes::workload_of(&pod.name);
        }
        add_missing_features(&mut node);
        add_conntrack(&mut node, focus);
        if needs_every_service(&node) {
            node.gaps.retain(|gap| !gaps_in_rules.contains(gap));
            add_every_service(&mut node, &mut memo);
        }
        Ok(Self {
            node: Arc::new(node),
            processes,
            pod_directories,
            root,
            handles,
        })
    }
}

fn add_every_service(node: &mut Node, memo: &mut Memo) {
    (node.host.rules, node.cache) = Default::default();
    let rules = read_rules(&Interest::in_everything(), memo);
    node.gaps
        .extend(namespace::set_rules(&mut node.host, rules));
    (node.missing_features, node.lacks_the_other_mode) = Default::default();
    add_missing_features(node);
}

fn add_conntrack(node: &mut Node, focus: &Focus) {
    match read_conntrack(&[&focus.addresses[..], &node.dns_service()].concat()) {
        Ok(mut conntrack) => {
            if let Some(table) = &mut conntrack {
                // Every query of the last half minute has an entry, and only stale ones tell anything.
                table.udp.retain(|pin| {
                    !node
                        .endpoints(Protocol::Udp, pin.service)
                        .contains(&pin.backend)
                });
                table.udp.shrink_to_fit();
            }
            node.conntrack = conntrack;
        }
        Err(error) => node
            .gaps
            .push(text!("The conntrack table cannot be read: {error}.")),
    }
}
