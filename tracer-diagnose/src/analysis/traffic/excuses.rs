//! On any node some requests get nowhere, and hurt nobody. They are counted in a note.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use tracer_model::net::{Direction, Protocol};
use tracer_model::node::Node;
use tracer_model::record::{Filter, IcmpError, LossKind, Mishap, Scope};
use tracer_model::text::{Text, count, list, text};

use super::destinations::Past;
use super::neighbours::Neighbours;
use crate::evidence::Case;
use crate::journey::{Exchange, Outcome};

const AT_ONCE_NS: u64 = 100_000_000;
const MAX_NAMED: usize = 5;
/// A scanner tries a port once or twice, and a client until it works.
const TRIES_OF_A_CLIENT: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// It is no failure at all, and has no note.
    OneWay,
    NobodyCollects,
    Stranger,
    Scan,
    GaveUp,
    FellBack,
    Starting,
    ClientLeft,
    ResetWhenIdle,
}

/// For each: how often, some of the destinations, and whether there were others.
#[derive(Default)]
pub struct Excuses(BTreeMap<Excuse, (u64, BTreeSet<Text>, bool)>);

impl Excuse {
    /// For an exchange that was not served.
    pub fn of(
        case: &Case,
        scope: &Scope,
        past: Past,
        neighbours: &Neighbours,
        is_owed_an_answer: bool,
    ) -> Option<Self> {
        let (exchange, node, outcome) = (case.exchange, case.node, case.fate.outcome);
        let is_a_datagram = exchange.protocol == Protocol::Udp && !exchange.is_dns();
        let is_silence =
            !outcome.is_final() || (outcome == Outcome::Misaddressed && !exchange.is_translated());
        // The kernel reports only the first few packets of a flow, and may stop in the middle of one.
        let is_cut_short = outcome == Outcome::Vanished && exchange.packets.len() > 1;
        if is_a_datagram && is_silence && (!is_owed_an_answer || is_cut_short) {
            return Some(Self::OneWay);
        }
        let is_a_service = node
            .service_port(exchange.protocol, exchange.server)
            .is_some()
            || node.node_port(exchange.protocol, exchange.server).is_some();
        let is_meant_to_serve = is_a_service
            || exchange.is_translated()
            || is_an_endpoint(exchange, node)
            || is_asked_about(exchange, scope);
        let is_closed = case.lost_to(LossKind::NoSocket)
            || (outcome == Outcome::Refused
                && case
                    .icmp_error()
                    .is_none_or(|(error, _)| error == IcmpError::PortUnreachable));
        let has_died = is_closed && past.has_served;
        // A client that is refused closes its socket too.
        let was_told = exchange
            .going(Direction::Reply)
            .any(|reply| reply.is_refusal());
        let gave_up_at = exchange
            .news
            .as_ref()
            .filter(|news| news.mishap == Mishap::GaveUp && !was_told)
            .map(|news| news.time_ns);
        let excuses = [
            (
                gave_up_at.is_some_and(|time_ns| {
                    time_ns.saturating_sub(exchange.started_ns) < AT_ONCE_NS
                }),
                Self::GaveUp,
            ),
            (
                !is_a_service && !exchange.is_midstream && neighbours.is_scanning(exchange),
                Self::Scan,
            ),
            (
                exchange.is_midstream
                    && outcome == Outcome::Stalled
                    && !is_from_the_cluster(exchange, node),
                Self::ClientLeft,
            ),
            (
                !is_from_the_cluster(exchange, node)
                    && !has_died
                    && !is_an_expected_guest(case, scope, neighbours),
                Self::Stranger,
            ),
            (
                is_a_datagram && is_closed && !is_meant_to_serve && !has_died,
                Self::NobodyCollects,
            ),
            (is_a_datagram && is_tracing_the_route(case), Self::Scan),
            (
                exchange.protocol == Protocol::Tcp
                    && !is_a_service
                    && neighbours.has_fallen_back(exchange),
                Self::FellBack,
            ),
            (
                is_closed && !is_a_service && is_of_a_starting_pod(case, past),
                Self::Starting,
            ),
        ];
        excuses
            .into_iter()
            .find_map(|(fits, excuse)| fits.then_some(excuse))
    }

    fn sentence(self, times: u64, places: Text) -> Text {
        let (noun, why) = match self {
            Self::OneWay | Self::NobodyCollects => (
                "UDP exchange",
                "its port is closed, was never seen open, and is no Service's",
            ),
            Self::Stranger => (
                "request",
                "it came from outside, for something that is not known to serve outsiders",
            ),
            Self::Scan => ("request", "its client was scanning"),
            Self::GaveUp => ("connection", "its client gave up within 100 ms"),
            Self::FellBack => ("connection", "its client went straight on to IPv4"),
            Self::Starting => (
                "connection",
                "it was the node's or the pod's own, to a pod that has yet to listen",
            ),
            Self::ClientLeft => (
                "connection",
                "it stalled on its way to a client outside, which may have gone",
            ),
            Self::ResetWhenIdle => (
                "connection",
                "its server reset it after the last answer, which is how some servers close",
            ),
        };
        text!(
            "Not counted as failed, since {why}: {} to {places}.",
            count(times, noun)
        )
    }
}

impl Excuses {
    pub fn add(&mut self, excuse: Excuse, destination: impl FnOnce() -> Text) {
        let (times, named, has_more) = self.0.entry(excuse).or_default();
        *times += 1;
        if !*has_more {
            let destination = destination();
            *has_more = named.len() >= MAX_NAMED && !named.contains(&destination);
            named.extend((!*has_more).then_some(destination));
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = Text> {
        self.0.iter().map(|(excuse, (times, named, has_more))| {
            excuse.sentence(
                *times,
                list(
                    named
                        .iter()
                        .cloned()
                        .chain(has_more.then(|| text!("others"))),
                ),
            )
        })
    }
}

/// A broadcast or a multicast, which most of its receivers throw away.
pub fn is_for_many(exchange: &Exchange, node: &Node) -> bool {
    let IpAddr::V4(address) = exchange.server.ip() else {
        return exchange.server.ip().is_multicast();
    };
    let is_its_broadcast = |own: &IpNet| own.prefix_len() < 31 && own.broadcast() == address;
    let may_be_a_subnets =
        exchange.protocol == Protocol::Udp && address.octets()[3] & 3 == 3 && !exchange.is_dns();
    let mut subnets = node
        .namespaces()
        .flat_map(|here| &here.links)
        .flat_map(|link| &link.addresses);
    address.is_multicast()
        || address.is_broadcast()
        || (may_be_a_subnets && subnets.any(is_its_broadcast))
}

fn is_from_the_cluster(exchange: &Exchange, node: &Node) -> bool {
    let mut events = exchange.packets.iter().flat_map(|packet| packet.events());
    exchange.origin.is_some()
        || node.is_pod_address(exchange.client.ip())
        || node.host.owns(exchange.client.ip())
        || events.any(|event| event.tunnel.is_some())
}

fn is_an_endpoint(exchange: &Exchange, node: &Node) -> bool {
    let mut ports = node.services().ports.iter();
    ports
        .any(|port| port.protocol == exchange.protocol && port.endpoints.contains(&exchange.server))
}

fn is_asked_about(exchange: &Exchange, scope: &Scope) -> bool {
    let is_it = |test: &Filter| match test {
        Filter::Port(_, port) => *port == exchange.server.port(),
        Filter::Network(_, range) => {
            range.contains(&exchange.client.ip()) && range.prefix_len() == range.max_prefix_len()
        }
        _ => false,
    };
    scope
        .filter
        .as_ref()
        .is_some_and(|filter| filter.asks_for(&is_it))
}

/// A firewall or a Local traffic policy turns the others away on purpose. Not every node knows the
/// cluster's pod ranges, so one that keeps trying a pod's own address is taken for a pod.
fn is_an_expected_guest(case: &Case, scope: &Scope, neighbours: &Neighbours) -> bool {
    let (exchange, node) = (case.exchange, case.node);
    let refusal = (node
        .node_port(exchange.protocol, exchange.server)
        .map(|port| port.refusal))
    .or_else(|| {
        Some(
            node.service_port(exchange.protocol, exchange.server)?
                .refusal,
        )
    });
    let is_admitted = exchange.is_translated()
        || refusal.flatten() == Some(tracer_model::netfilter::Refusal::NoEndpoints);
    let was_under_way = exchange.is_midstream
        && (exchange.protocol == Protocol::Tcp || case.direction() == Direction::Reply);
    let keeps_trying_a_pod = node.pod_at(exchange.server.ip()).is_some()
        && neighbours.tries(exchange) >= TRIES_OF_A_CLIENT;
    is_admitted
        || was_under_way
        || keeps_trying_a_pod
        || is_an_endpoint(exchange, node)
        || is_asked_about(exchange, scope)
}

/// traceroute gives each of its datagrams the next of these ports.
fn is_tracing_the_route(case: &Case) -> bool {
    (33434..33600).contains(&case.exchange.server.port()) && !case.lost_to(LossKind::Netfilter)
}

/// kubelet probes a pod, and a sidecar its application, until that has started.
fn is_of_a_starting_pod(case: &Case, past: Past) -> bool {
    let (exchange, node) = (case.exchange, case.node);
    let Some(pod) = exchange
        .server_namespace(node)
        .filter(|pod| pod.id != node.host.id && !exchange.is_translated())
    else {
        return false;
    };
    let listens_to_nothing = pod
        .sockets
        .iter()
        .flatten()
        .all(|socket| socket.protocol != Protocol::Tcp);
    let is_new = case.baseline.pod(pod.id).is_none() && !past.has_served;
    match exchange.origin {
        Some(origin) if origin == node.host.id => {
            is_new || (listens_to_nothing && !past.has_served)
        }
        Some(origin) => origin == pod.id && is_new,
        None => false,
    }
}
