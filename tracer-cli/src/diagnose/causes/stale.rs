//! A UDP flow stays pinned to a backend that its Service no longer has. Fresh probes miss it.

use std::net::{IpAddr, SocketAddr};

use crate::capture::LossKind;
use crate::diagnose::case::Case;
use crate::diagnose::shell::Change;
use crate::diagnose::words::{count, list, sorted_set};
use crate::diagnose::{Cause, Finding};
use crate::net::{Direction, Protocol};
use crate::netfilter::{ConntrackState, Pin, ProxyMode};
use crate::node::{Namespace, Node};

fn is_stale(node: &Node, service: SocketAddr, backend: SocketAddr) -> bool {
    let endpoints = node.endpoints(Protocol::Udp, service);
    // A node-local cache answers on the Service's own address.
    let is_cached = backend == service && node.host.socket_for(Protocol::Udp, service).is_some();
    !endpoints.is_empty() && !endpoints.contains(&backend) && !is_cached
}

/// The stale entries for these Service addresses, each with the namespace whose socket uses it.
fn stale_pins<'a>(node: &'a Node, services: &[IpAddr]) -> Vec<(Pin, Option<&'a Namespace>)> {
    let pins = match node.services().mode {
        Some(ProxyMode::Ipvs) => &node.ipvs.connections[..],
        _ => node.conntrack.as_ref().map_or(&[][..], |table| &table.udp),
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
    // A backend that is being retired but still listens hurts nobody yet.
    let still_answers = |pin: &Pin| {
        node.pod_at(pin.backend.ip())
            .is_some_and(|pod| pod.socket_for(Protocol::Udp, pin.backend).is_some())
    };
    let stale = pins.iter().filter(|pin| {
        services.contains(&pin.service.ip()) && is_stale(node, pin.service, pin.backend)
    });
    stale
        .map(|pin| (*pin, user_of(pin).filter(|_| !still_answers(pin))))
        .collect()
}

pub fn in_use(node: &Node, services: &[IpAddr]) -> Option<Finding> {
    let pins = stale_pins(node, services);
    let used: Vec<_> = pins
        .iter()
        .filter_map(|(pin, user)| Some((*pin, (*user)?)))
        .collect();
    let (pin, user) = used.first()?;
    let mut finding = complete(
        Finding::on_node(node, Cause::ConntrackStale, String::new()),
        node,
        &user.name,
        *pin,
    );
    finding.place.pod = node.pod(user.id).map(|pod| pod.name.clone());
    let evidence = format!(
        "Open sockets use {}, in {}. New sockets are not affected.",
        count(used.len(), "such flow"),
        list(sorted_set(used.iter().map(|(_, user)| &user.name)))
    );
    let routes = sorted_set(used.iter().map(|(pin, _)| (pin.service, pin.backend)));
    Some(
        finding.evidence([evidence]).changes(
            routes
                .into_iter()
                .map(|(service, backend)| release(node, service, backend)),
        ),
    )
}

pub fn unused_note(node: &Node, services: &[IpAddr]) -> Option<String> {
    let unused = stale_pins(node, services)
        .iter()
        .filter(|(_, user)| user.is_none())
        .count();
    (unused > 0).then(|| {
        format!(
            "{} to removed backends remain, but no socket is stuck on them.",
            count(unused, "UDP flow")
        )
    })
}

/// A real client's packet, seen following its old entry.
pub fn pinned_exchange(case: &Case) -> Option<Finding> {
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
        ProxyMode::Ipvs => exchange.is_translated(),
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
    is_pinned
        .then(|| {
            complete(
                case.finding(Cause::ConntrackStale, String::new()),
                node,
                &case.client_name(),
                pin,
            )
        })
        .map(|finding| finding.changes([release(node, pin.service, pin.backend)]))
}

fn complete(finding: Finding, node: &Node, client: &str, pin: Pin) -> Finding {
    let service = node
        .service_name(Protocol::Udp, pin.service)
        .map_or(pin.service.to_string(), |name| {
            format!("{} ({name})", pin.service)
        });
    let (cause, holder, fix) = match node.services().mode {
        Some(ProxyMode::Ipvs) => (
            Cause::IpvsStaleDestination,
            "IPVS",
            "Remove the drained server, with net.ipv4.vs.expire_nodest_conn at 1 so that its flows end. A lower ipvs.udpTimeout in kube-proxy's configuration shortens this next time.",
        ),
        _ => (
            Cause::ConntrackStale,
            "A conntrack entry",
            "Delete the entries; the next packet then gets a current backend. kube-proxy should do this itself, so check its log and version if it recurs.",
        ),
    };
    let summary = match pin.backend == pin.service {
        true => format!(
            "{holder} from before the Service had endpoints keeps {client}'s packets for {service} untranslated."
        ),
        false => format!(
            "{holder} keeps sending {client}'s packets for {service} to {}, which is no longer an endpoint.",
            pin.backend
        ),
    };
    let evidence = format!(
        "The Service's endpoints are now {}.",
        list(node.endpoints(Protocol::Udp, pin.service))
    );
    Finding {
        cause,
        summary,
        ..finding
    }
    .about(pin.backend)
    .evidence([evidence])
    .fix(fix)
}

fn release(node: &Node, service: SocketAddr, backend: SocketAddr) -> Option<Change> {
    if node.services().mode == Some(ProxyMode::Ipvs) {
        return None;
    }
    let (address, port, old) = (
        service.ip().to_string(),
        service.port().to_string(),
        backend.ip().to_string(),
    );
    Change::one_way(&[
        "conntrack",
        "-D",
        "-p",
        "udp",
        "--orig-dst",
        &address,
        "--orig-port-dst",
        &port,
        "--reply-src",
        &old,
    ])
}
