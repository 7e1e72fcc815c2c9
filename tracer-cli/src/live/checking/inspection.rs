//! What a node has of the cluster's Services, and which of its endpoints take requests.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tracer_model::net::Protocol;
use tracer_model::netfilter::{Digest, Interest};
use tracer_model::node::{KubeProxy, Link, Namespace, Node};
use tracer_model::text::{HostName, ServiceName, Term, sorted_set};
use tracer_node::survey::{Focus, Survey};

const MAX_OPEN_PORTS: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inspect {
    /// Only the Service ports at these addresses count.
    pub ranges: Vec<RangeInclusive<IpAddr>>,
    /// Of what the node should have.
    pub digest: Digest,
    /// Those that the API places on this node.
    pub endpoints: Vec<(Protocol, SocketAddr)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inspection {
    pub serving: Serving,
    pub kube_proxy: Option<KubeProxy>,
    /// The digest's buckets that differ, and all of the node's ports in them.
    pub buckets: Vec<usize>,
    pub ports: Vec<ProgrammedPort>,
    pub closed: Vec<Closed>,
    pub listening: Vec<(Protocol, SocketAddr)>,
    /// A pod's address in each family, with a port at which nothing listens.
    pub beacons: Vec<(HostName, SocketAddr)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Serving {
    Rules,
    /// An eBPF datapath whose maps were read.
    Maps(Term),
    /// One whose tables cannot be.
    Unreadable(Term),
    RulesUnread,
    /// It has no rules, but some eBPF program could be doing their work.
    PerhapsPrograms,
    #[default]
    Nothing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgrammedPort {
    pub name: Option<ServiceName>,
    pub protocol: Protocol,
    pub address: SocketAddr,
    /// `None` if they cannot be told, or are the datapath's own choice.
    pub endpoints: Option<Vec<SocketAddr>>,
    /// All of them are pods on this node.
    pub is_local: bool,
    /// As far as the node can tell.
    pub is_cluster_ip: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Closed {
    pub protocol: Protocol,
    pub address: SocketAddr,
    pub bound_to: Vec<SocketAddr>,
    pub open: Vec<u16>,
    pub is_behind_a_proxy: bool,
}

impl Inspect {
    pub fn carry_out(&self, focus: Focus) -> Result<Inspection> {
        let interest = Interest {
            is_in_everything: self.ranges.iter().any(|it| it.start() != it.end()),
            addresses: self.ranges.iter().map(|it| *it.start()).collect(),
            ..Interest::default()
        };
        Ok(self.of(&Survey::take(&Focus { interest, ..focus })?.node))
    }

    fn of(&self, node: &Node) -> Inspection {
        let ports = node.services().ports.iter().filter(|port| {
            port.protocol != Protocol::Sctp
                && self
                    .ranges
                    .iter()
                    .any(|range| range.contains(&port.address.ip()))
        });
        let mut own = self.digest.emptied();
        for port in ports.clone() {
            own.add(port.protocol, port.address, &port.endpoints);
        }
        let buckets = own.buckets_unlike(&self.digest);
        let differing =
            ports.filter(|port| buckets.binary_search(&own.bucket_of(port.address)).is_ok());
        let ports = differing.map(|port| ProgrammedPort {
            name: port.name.clone(),
            protocol: port.protocol,
            address: port.address,
            endpoints: (!port.endpoints.is_empty() || port.refusal.is_some())
                .then(|| port.endpoints.clone()),
            // IPVS also lists the node's own addresses, for NodePorts.
            is_cluster_ip: port.is_cluster_ip
                && !(node.host.links.iter())
                    .any(|it| it.kind != "dummy" && it.has_address(port.address.ip())),
            is_local: port
                .endpoints
                .iter()
                .all(|one| node.pod_at(one.ip()).is_some()),
        });
        let mut inspection = Inspection {
            serving: serving(node),
            kube_proxy: node.kubernetes.kube_proxy.clone(),
            ports: ports.collect(),
            buckets,
            beacons: [true, false]
                .into_iter()
                .filter_map(|ipv4| beacon(node, ipv4))
                .collect(),
            ..Inspection::default()
        };
        for &(protocol, address) in &self.endpoints {
            let Some(here) = node.namespaces().find(|here| here.owns(address.ip())) else {
                continue;
            };
            if here.socket_for(protocol, address).is_some() {
                inspection.listening.push((protocol, address));
            } else {
                inspection
                    .closed
                    .extend(closed(node, here, protocol, address));
            }
        }
        inspection
    }
}

fn serving(node: &Node) -> Serving {
    let (services, kubernetes) = (node.services(), &node.kubernetes);
    let has_kube_proxy = kubernetes
        .kube_proxy
        .as_ref()
        .is_some_and(|proxy| proxy.running);
    match (&services.datapath, &kubernetes.datapath, services.mode) {
        (Some(name), ..) => Serving::Maps(name.clone()),
        // Any rules are then those that kube-proxy left behind.
        (None, Some(name), _) if !has_kube_proxy => Serving::Unreadable(name.clone()),
        _ if node.host.rules_incomplete => Serving::RulesUnread,
        (.., Some(_)) => Serving::Rules,
        _ if !has_kube_proxy && node.host.links.iter().any(Link::has_programs) => {
            Serving::PerhapsPrograms
        }
        _ => Serving::Nothing,
    }
}

/// `None` where something other than a socket may take the request: a sandbox's own stack, or a
/// rule that passes it on. A mesh's proxy only passes it to a socket, on any address.
fn closed(
    node: &Node,
    here: &Namespace,
    protocol: Protocol,
    address: SocketAddr,
) -> Option<Closed> {
    let sockets = here.sockets.as_ref().filter(|_| here.sandbox.is_none())?;
    let bound_to = sorted_set(here.sockets_on(protocol, address.port()).map(|it| it.local));
    let is_plain = here.id != node.host.id && here.rules.chains().all(|chain| chain.rules == 0);
    let is_meshed = here.id != node.host.id && here.rules.redirects_every_port();
    let servers = sockets.iter().filter(|socket| {
        socket.protocol == protocol && socket.peer.is_none() && socket.takes(address.ip())
    });
    // Beside a proxy's own ports, the application's cannot be told.
    let open = sorted_set(
        servers
            .filter(|_| is_plain)
            .map(|socket| socket.local.port()),
    );
    (is_plain || (is_meshed && bound_to.is_empty())).then(|| Closed {
        protocol,
        address,
        bound_to: bound_to.into_iter().collect(),
        is_behind_a_proxy: is_meshed,
        open: open.into_iter().take(MAX_OPEN_PORTS).collect(),
    })
}

/// Its port is among those that traceroute uses, which firewalls between nodes seldom single out.
fn beacon(node: &Node, ipv4: bool) -> Option<(HostName, SocketAddr)> {
    let plain = node.pods.iter().filter(|pod| {
        pod.name.parts().is_some()
            && pod.sandbox.is_none()
            && node.port_of(pod.id).is_some()
            && node.missing_wiring(pod).is_none()
            && pod.rules.chains().all(|chain| chain.rules == 0)
    });
    plain.into_iter().find_map(|pod| {
        let address = pod.routable_addresses().find(|it| it.is_ipv4() == ipv4)?;
        let port = (33434..33534).find(|it| pod.sockets_on(Protocol::Tcp, *it).next().is_none())?;
        Some((pod.name.clone(), (address, port).into()))
    })
}
