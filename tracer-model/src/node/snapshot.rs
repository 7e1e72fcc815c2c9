use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::OnceLock;

use ipnet::IpNet;

use super::ebpf_datapath::EbpfDatapath;
use super::features::MissingFeature;
use super::host_port::HostPort;
use super::kubernetes::Kubernetes;
use super::link::Link;
use super::namespace::{Namespace, NetnsId};
use super::route::NeighbourTable;
use crate::netfilter::{Conntrack, Ipvs, Services};
use crate::text::{HostName, Id, KernelRelease, Redact, StandIns, Text};

#[derive(Debug, Default, Redact)]
pub struct Node {
    /// When reading began, on the events' clock.
    pub taken_ns: u64,
    /// The same moment on the wall clock, by which captures from different machines are compared.
    pub taken_unix_ms: u64,
    pub kernel: KernelRelease,
    pub boot_id: Option<Id>,
    pub host: Namespace,
    pub pods: Vec<Namespace>,
    pub conntrack: Option<Conntrack>,
    pub ipvs: Ipvs,
    pub ebpf_datapath: Option<EbpfDatapath>,
    pub neighbour_tables: Vec<NeighbourTable>,
    pub kubernetes: Kubernetes,
    pub host_ports: Vec<HostPort>,
    /// What kube-proxy's mode needs and the kernel lacks.
    pub missing_features: Vec<MissingFeature>,
    /// The kernel lacks something for the mode that kube-proxy could switch to as well.
    pub lacks_the_other_mode: bool,
    /// The nodes' pod ranges from the API, in a fleet run.
    pub assigned_pod_ranges: Vec<IpNet>,
    /// A sentence for each thing that could not be read.
    pub gaps: Vec<Text>,
    #[redact(Cache::emptied)]
    pub cache: Cache,
}

/// What is worked out from the rules on first use.
#[derive(Debug, Default)]
pub struct Cache {
    services: OnceLock<Services>,
    /// Where each address's ports are among those of the Services.
    pub(super) ports_by_address: OnceLock<HashMap<IpAddr, Vec<usize>>>,
}

impl Cache {
    fn emptied(&self, _: &mut dyn StandIns) -> Self {
        Self::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BridgeNetfilter {
    On,
    SwitchedOff,
    NotLoaded,
}

impl Node {
    pub fn name(&self) -> &HostName {
        &self.host.name
    }

    pub fn services(&self) -> &Services {
        self.cache.services.get_or_init(|| {
            let of_rules = Services::of(&self.host.rules, &self.ipvs);
            match &self.ebpf_datapath {
                Some(EbpfDatapath {
                    name,
                    ports: Some(own),
                    ..
                }) if !own.is_empty() => of_rules.behind(name, own),
                _ => of_rules,
            }
        })
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        std::iter::once(&self.host).chain(&self.pods)
    }

    pub fn namespace(&self, id: NetnsId) -> Option<&Namespace> {
        self.namespaces().find(|namespace| namespace.id == id)
    }

    pub fn pod(&self, id: NetnsId) -> Option<&Namespace> {
        self.pods.iter().find(|pod| pod.id == id)
    }

    pub fn link(&self, netns: NetnsId, index: u32) -> Option<&Link> {
        self.namespace(netns)?.link(index)
    }

    pub fn pod_at(&self, address: IpAddr) -> Option<&Namespace> {
        self.pods
            .iter()
            .find(|pod| !address.is_loopback() && pod.owns(address))
    }

    /// The node's end of the pod's veth.
    pub fn port_of(&self, pod: NetnsId) -> Option<&Link> {
        self.host.links.iter().find(|link| link.pod == Some(pod))
    }

    /// The node's end of a pod's link, if it has one there.
    pub fn port_behind(&self, pod: NetnsId, link: u32) -> Option<&Link> {
        let mut links = self.host.links.iter();
        links.find(|port| (port.pod, port.peer) == (Some(pod), Some(link)))
    }

    /// The pods that have `address` on a veth to this node, each with the node's end of that.
    pub fn holders_of(&self, address: IpAddr) -> impl Iterator<Item = (&Namespace, &Link)> {
        self.pods.iter().filter_map(move |pod| {
            let mut links = pod.links.iter().filter(|link| link.has_address(address));
            let port = links.find_map(|link| self.port_behind(pod.id, link.index))?;
            Some((pod, port))
        })
    }

    pub fn bridge_of_pod(&self, pod: NetnsId) -> Option<&Link> {
        self.host.bridge_of(self.port_of(pod)?.index)
    }

    /// The bridges that have pods on them.
    pub fn pod_bridges(&self) -> impl Iterator<Item = &Link> {
        let has_pods = |bridge: &&Link| {
            self.host
                .links
                .iter()
                .any(|port| port.pod.is_some() && port.master == Some(bridge.index))
        };
        self.host
            .links
            .iter()
            .filter(|link| link.is_bridge())
            .filter(has_pods)
    }

    pub fn bridge_netfilter(&self, bridge: &Link, ipv6: bool) -> BridgeNetfilter {
        let own_switch = if ipv6 {
            bridge.calls_ip6tables
        } else {
            bridge.calls_iptables
        };
        match self.host.sysctls.get(Self::bridge_sysctl(ipv6)) {
            None => BridgeNetfilter::NotLoaded,
            Some(0) if !own_switch => BridgeNetfilter::SwitchedOff,
            Some(_) => BridgeNetfilter::On,
        }
    }

    pub fn bridge_sysctl(ipv6: bool) -> &'static str {
        if ipv6 {
            "net/bridge/bridge-nf-call-ip6tables"
        } else {
            "net/bridge/bridge-nf-call-iptables"
        }
    }
}
