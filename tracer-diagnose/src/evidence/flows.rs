//! A UDP flow stays pinned to a backend that its Service no longer has. Fresh probes miss it.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use tracer_model::net::{Direction, Protocol};
use tracer_model::netfilter::{ConntrackState, Pin, ProxyMode};
use tracer_model::node::{Namespace, Node};
use tracer_model::record::{LossKind, Role};
use tracer_model::text::{Text, count, list, sorted_set, text};

use super::case::{Case, ProbeRun};
use crate::journey::{Exchange, Outcome};

pub(crate) const EXPIRE: &str = "net/ipv4/vs/expire_nodest_conn";

/// A flow to a backend that this node's rules no longer list.
struct Flow<'a> {
    pin: Pin,
    /// The namespace whose open socket uses it.
    user: Option<&'a Namespace>,
    /// `None` where nothing shows whether the backend still serves.
    is_stuck: Option<bool>,
}

fn is_stale(node: &Node, service: SocketAddr, backend: SocketAddr) -> bool {
    let endpoints = node.endpoints(Protocol::Udp, service);
    // A node-local cache answers on the Service's own address.
    let is_cached = backend == service && node.host.socket_for(Protocol::Udp, service).is_some();
    !endpoints.is_empty() && !endpoints.contains(&backend) && !is_cached
}

pub(crate) fn is_ipvs(node: &Node) -> bool {
    node.services().mode == Some(ProxyMode::Ipvs)
}

/// IPVS no longer has the server at all, as opposed to keeping it at weight 0.
pub(crate) fn is_deleted_from_ipvs(node: &Node, pin: &Pin) -> bool {
    let mut services = node.ipvs.services.iter();
    is_ipvs(node)
        && !services.any(|one| {
            (one.protocol, one.address) == (Protocol::Udp, pin.service)
                && [&one.active, &one.drained]
                    .iter()
                    .any(|list| list.contains(&pin.backend))
        })
}

/// kube-proxy keeps a flow to any backend that still serves, even one that is draining or that
/// topology has taken out of this node's rules.
fn is_stuck(node: &Node, pin: &Pin, probes: &[Exchange]) -> Option<bool> {
    let address = pin.backend.ip();
    if is_deleted_from_ipvs(node, pin) {
        return Some(node.host.sysctls.get(EXPIRE) == Some(0));
    }
    if pin.backend == pin.service || node.is_vacant(address) {
        return Some(true);
    }
    let owner = node.namespaces().find(|here| here.owns(address));
    if let Some(owner) = owner.filter(|owner| owner.sockets.is_some()) {
        return Some(owner.socket_for(Protocol::Udp, pin.backend).is_none());
    }
    let is_to_it = |probe: &&Exchange| {
        probe.role() == Some(Role::FormerEndpoint) && probe.server == pin.backend
    };
    let verdicts = probes.iter().filter(is_to_it).filter_map(|probe| {
        let outcome = probe.fate(node).outcome;
        // Only a DNS server owes a datagram an answer.
        (probe.is_dns() || outcome.is_final()).then(|| !outcome.is_success())
    });
    verdicts.min()
}

fn flows<'a>(node: &'a Node, services: &[IpAddr], probes: &[Exchange]) -> Vec<Flow<'a>> {
    let pins = match is_ipvs(node) {
        true => &node.ipvs.connections[..],
        false => node.conntrack.as_ref().map_or(&[][..], |table| &table.udp),
    };
    let user_of = |pin: &Pin| {
        let owner = node
            .namespaces()
            .find(|namespace| namespace.owns(pin.client.ip()))?;
        let socket = owner.socket_for(Protocol::Udp, pin.client)?;
        socket
            .peer
            .is_none_or(|peer| peer == pin.service)
            .then_some(owner)
    };
    let stale = pins.iter().filter(|pin| {
        services.contains(&pin.service.ip()) && is_stale(node, pin.service, pin.backend)
    });
    let flow = |pin: &Pin| {
        let user = user_of(pin);
        Flow {
            pin: *pin,
            user,
            is_stuck: user.map_or(Some(false), |_| is_stuck(node, pin, probes)),
        }
    };
    stale.map(flow).collect()
}

/// One flow in use for each backend that only a probe can judge.
pub fn flows_in_doubt<'a>(node: &'a Node, services: &[IpAddr]) -> Vec<(Pin, &'a Namespace)> {
    let flows = flows(node, services, &[]).into_iter();
    let in_doubt = flows.filter(|flow| flow.is_stuck.is_none());
    let mut in_doubt: Vec<_> = in_doubt
        .filter_map(|flow| Some((flow.pin, flow.user?)))
        .collect();
    in_doubt.sort_by_key(|(pin, _)| pin.backend);
    in_doubt.dedup_by_key(|(pin, _)| pin.backend);
    in_doubt
}

pub(crate) fn stuck_flows<'a>(
    node: &'a Node,
    services: &[IpAddr],
    probes: &[Exchange],
) -> Vec<(Pin, &'a Namespace)> {
    let flows = flows(node, services, probes).into_iter();
    let stuck = flows.filter(|flow| flow.is_stuck == Some(true));
    stuck
        .filter_map(|flow| Some((flow.pin, flow.user?)))
        .collect()
}

pub fn has_stuck_flows(node: &Node, services: &[IpAddr], probes: &[Exchange]) -> bool {
    !stuck_flows(node, services, probes).is_empty()
}

/// Every rollout leaves flows stuck for a moment, so only those in both readings count.
pub(crate) fn lasting<'a>(run: &ProbeRun<'a>) -> Vec<(Pin, &'a Namespace)> {
    let mut stuck = stuck_flows(run.baseline, &run.services, run.exchanges);
    if !stuck.is_empty() {
        let later = stuck_flows(run.node, &run.services, run.exchanges);
        let later: HashSet<_> = later.into_iter().map(|(pin, _)| pin).collect();
        stuck.retain(|(pin, _)| later.contains(pin));
    }
    stuck
}

pub fn notes(node: &Node, services: &[IpAddr], probes: &[Exchange]) -> Vec<Text> {
    let flows = flows(node, services, probes);
    let harmless = flows
        .iter()
        .filter(|flow| flow.is_stuck == Some(false))
        .count();
    let harmless = (harmless > 0).then(|| {
        text!(
            "{} to removed backends remain, but no socket is stuck on them.",
            count(harmless, "UDP flow")
        )
    });
    let in_doubt = flows.iter().filter(|flow| flow.is_stuck.is_none());
    let in_doubt = sorted_set(in_doubt.map(|flow| flow.pin.backend));
    let in_doubt = (!in_doubt.is_empty()).then(|| {
        text!(
            "Open UDP sockets still send to {}, which this node's rules no longer list. That is normal while a backend drains; --watch shows whether they are answered.",
            list(in_doubt)
        )
    });
    harmless.into_iter().chain(in_doubt).collect()
}

/// IPVS drops a flow's packets, by no rule, once its server is deleted.
fn dropped_by_ipvs(case: &Case) -> Option<Pin> {
    let (node, exchange) = (case.node, case.exchange);
    let mut pins = node.ipvs.connections.iter().filter(|_| {
        exchange.protocol == Protocol::Udp
            && case
                .decision()
                .is_some_and(|decision| decision.rule.is_none())
    });
    let pin = pins.find(|pin| (pin.client, pin.service) == (exchange.client, exchange.server))?;
    (is_deleted_from_ipvs(node, pin) && is_stuck(node, pin, &[])?).then_some(*pin)
}

/// A real client's flow, seen following its old entry.
pub(crate) fn pin_of(case: &Case) -> Option<Pin> {
    dropped_by_ipvs(case).or_else(|| followed_pin(case))
}

fn followed_pin(case: &Case) -> Option<Pin> {
    let (node, exchange) = (case.node, case.exchange);
    let pin = Pin {
        client: exchange.client,
        service: exchange.server,
        backend: exchange.backend(),
    };
    let entries = || {
        exchange
            .request()
            .into_iter()
            .flat_map(|request| request.events())
            .filter_map(|event| event.conntrack.as_ref())
    };
    let had_an_entry = match node.services().mode? {
        ProxyMode::Ipvs => exchange.is_translated() && !is_deleted_from_ipvs(node, &pin),
        _ => {
            entries()
                .next()
                .is_some_and(|entry| entry.confirmed && entry.state != ConntrackState::Untracked)
                && (exchange.probe.is_none()
                    || case.baseline.conntrack.as_ref()?.udp.contains(&pin))
        }
    };
    // The endpoint may have been removed only after the packet was sent.
    let was_stale_then =
        is_stale(case.baseline, pin.service, pin.backend) || exchange.probe.is_none();
    let is_pinned = exchange.protocol == Protocol::Udp
        && case.direction() == Direction::Request
        && !case.lost_to(LossKind::Netfilter)
        && had_an_entry
        && was_stale_then
        && is_stale(node, pin.service, pin.backend);
    // A backend that is draining may be taking a one-way stream as it should.
    let may_be_served =
        case.fate.outcome == Outcome::Left && exchange.is_translated() && !exchange.is_dns();
    (is_pinned && !may_be_served).then_some(pin)
}
