//! The little that joining needs to know about one capture.

use std::net::IpAddr;

use ipnet::IpNet;
use tracer_model::net::{Protocol, Tuple, is_link_local};
use tracer_model::node::{Attachment, Link, Namespace, NetnsId, Node};
use tracer_model::record::{Parties, Question, Scope};
use tracer_model::text::{HostName, Id, InterfaceName, Text, text};

use crate::journey::{Crossing, Visit};

const NS_PER_MS: i128 = 1_000_000;
/// How far apart two machines' wall clocks are allowed to be.
const CLOCK_MARGIN_SECONDS: i128 = 5;
/// Longer than any packet takes between two nodes.
const FLIGHT_NS: i128 = 500 * NS_PER_MS;

#[derive(Debug, Default)]
pub struct NodeSummary {
    pub name: HostName,
    pub question: Question,
    pub addresses: Vec<IpAddr>,
    pub pod_addresses: Vec<IpAddr>,
    pub pod_subnets: Vec<IpNet>,
    pub tunnel_ports: Vec<u16>,
    /// An uplink with an XDP program, which can drop a packet before nettrace sees it.
    pub xdp_uplink: Option<InterfaceName>,
    pub watch: Option<WatchSpan>,
    pub taken_unix_ms: u64,
    boot_id: Option<Id>,
    netns: NetnsId,
    /// Wall clock minus the events' clock.
    epoch_ns: i128,
    taken_ns: u64,
}

#[derive(Debug, Default)]
pub struct WatchSpan {
    pub scope: Scope,
    pub from_ns: u64,
    pub until_ns: u64,
    pub has_ended: bool,
    pub has_lost_events: bool,
}

/// How it is known that a node would have seen a packet.
pub struct WatchProof {
    pub sentence: Text,
    /// It does not rest on two clocks agreeing.
    pub is_certain: bool,
}

impl NodeSummary {
    pub fn new(node: &Node, question: Question, watch: Option<WatchSpan>) -> Self {
        let is_routable = |address: &IpAddr| !address.is_loopback() && !is_link_local(*address);
        // IPVS keeps every Service's address on a dummy device of every node.
        let links = || {
            node.host
                .links
                .iter()
                .filter(|link| link.name != "kube-ipvs0")
        };
        let addresses = links().flat_map(|link| &link.addresses).map(IpNet::addr);
        let in_pods = node.pods.iter().flat_map(|pod| pod.addresses());
        let has_xdp = |link: &&Link| {
            link.pod.is_none()
                && link
                    .programs
                    .iter()
                    .any(|one| one.attachment == Attachment::Xdp)
        };
        Self {
            name: node.name().to_owned(),
            question,
            addresses: addresses.filter(is_routable).collect(),
            pod_addresses: in_pods.filter(is_routable).collect(),
            pod_subnets: node
                .local_pod_subnets()
                .filter(|one| is_kubernetes(node, one))
                .collect(),
            tunnel_ports: links().filter_map(|link| Some(link.tunnel?.port)).collect(),
            xdp_uplink: links().find(has_xdp).map(|link| link.name.clone()),
            watch,
            boot_id: node.boot_id.clone(),
            netns: node.host.id,
            taken_unix_ms: node.taken_unix_ms,
            taken_ns: node.taken_ns,
            epoch_ns: i128::from(node.taken_unix_ms) * NS_PER_MS - i128::from(node.taken_ns),
        }
    }

    pub fn is_same_node(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }

    pub fn identity(&self) -> (&HostName, Option<&str>, NetnsId) {
        (&self.name, self.boot_id.as_deref(), self.netns)
    }

    /// The same for two copies of one file.
    pub fn capture_id(&self) -> (HostName, NetnsId, u64) {
        (self.name.clone(), self.netns, self.taken_ns)
    }

    pub fn shares_a_clock_with(&self, other: &Self) -> bool {
        self.boot_id.is_some() && self.boot_id == other.boot_id
    }

    /// Converts a time from `other`'s clock to this node's, trusting their wall clocks to agree.
    pub fn local_time(&self, other: &Self, time_ns: u64) -> i128 {
        let shares_a_clock = self.shares_a_clock_with(other);
        i128::from(time_ns)
            + if shares_a_clock {
                0
            } else {
                other.epoch_ns - self.epoch_ns
            }
    }

    /// Whether a request from `sender` would be in this capture had it arrived, or else why not.
    pub fn would_have_seen(
        &self,
        sender: &Self,
        visit: &Visit,
        sent: &Crossing,
    ) -> Result<WatchProof, Text> {
        let name = &self.name;
        let covers_it = |watch: &&WatchSpan| {
            let Tuple {
                source,
                destination,
            } = sent.tuple;
            let parties = Parties {
                protocol: visit.protocol,
                client: source,
                dialled: destination,
                backend: destination,
                is_from_an_origin: false,
            };
            watch.scope.origins.is_none()
                && watch.scope.takes(&parties)
                && watch
                    .scope
                    .has_target(visit.protocol, sent.tuple.destination)
        };
        let Some(watch) = self.watch.as_ref().filter(covers_it) else {
            return Err(text!(
                "{name} was not watching traffic to {}.",
                sent.tuple.destination
            ));
        };
        if visit.protocol == Protocol::Udp && !watch.scope.has_name(visit.name.as_deref()) {
            return Err(text!("{name} was watching queries for another name."));
        }
        if watch.has_lost_events {
            return Err(text!(
                "{name} lost events, so its capture may have missed the request."
            ));
        }
        let run = &self.question.fleet_run;
        let is_armed =
            run.is_some() && *run == sender.question.fleet_run && !sender.question.is_a_watch();
        let shares_a_clock = self.shares_a_clock_with(sender);
        let margin = if shares_a_clock {
            0
        } else {
            CLOCK_MARGIN_SECONDS * 1000 * NS_PER_MS
        };
        let time = self.local_time(sender, sent.time_ns);
        let is_within = i128::from(watch.from_ns) + margin <= time
            && time + FLIGHT_NS + margin <= i128::from(watch.until_ns);
        let (basis, is_certain) = match (is_armed && watch.has_ended, is_within, shares_a_clock) {
            (true, _, _) => (text!("It was armed before the probes were sent"), true),
            (_, true, true) => (
                text!("Both captures are from one kernel, with one clock"),
                true,
            ),
            (_, true, false) => (
                text!("This takes the nodes' clocks to agree within {CLOCK_MARGIN_SECONDS} s"),
                false,
            ),
            (_, false, true) => return Err(text!("{name} was not capturing at the time.")),
            (_, false, false) => {
                return Err(text!(
                    "{name} is not known to have been capturing at the time: clocks differ, so a \
                     capture must run from {CLOCK_MARGIN_SECONDS} s before a request until \
                     {CLOCK_MARGIN_SECONDS} s after it."
                ));
            }
        };
        let sentence = text!("{name} was capturing and lost no events. {basis}.");
        Ok(WatchProof {
            sentence,
            is_certain,
        })
    }
}

/// Docker and Podman give the same private range to a bridge on every machine, and never route it.
fn is_kubernetes(node: &Node, subnet: &IpNet) -> bool {
    let mut endpoints = node
        .services()
        .ports
        .iter()
        .flat_map(|port| &port.endpoints);
    let is_cluster_pod = |pod: &&Namespace| {
        pod.pod_uid.is_some()
            || pod
                .resolv_conf
                .iter()
                .any(|file| file.cluster_domain().is_some())
    };
    let mut in_pods = node
        .pods
        .iter()
        .filter(is_cluster_pod)
        .flat_map(|pod| pod.addresses());
    in_pods.any(|address| subnet.contains(&address))
        || endpoints.any(|endpoint| subnet.contains(&endpoint.ip()))
}
