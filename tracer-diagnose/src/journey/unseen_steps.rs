//! Two steps that no tracepoint reports, and that would otherwise leave a packet lost on the node.

use std::net::{IpAddr, SocketAddr};

use tracer_model::node::{Node, RouteQuery};
use tracer_model::record::{Content, Event, Point};

pub fn add(events: &mut Vec<Event>, node: &Node) {
    into_a_stacked_link(events, node);
    events.extend(out_encrypted(events, node));
}

/// A macvlan or an ipvlan takes its frames from its parent after the one receive tracepoint.
fn into_a_stacked_link(events: &mut Vec<Event>, node: &Node) -> Option<()> {
    let index = events
        .iter()
        .rposition(|event| event.point == Point::Receive)?;
    let arrival =
        Some(&events[index]).filter(|it| it.netns == node.host.id && it.tunnel.is_none())?;
    let addressee = match arrival.headers.content {
        Content::Error { .. } => arrival.headers.tuple.source.ip(),
        _ => arrival.headers.tuple.destination.ip(),
    };
    let (pod, link) = node.pods.iter().find_map(|pod| {
        let mut children = pod
            .links
            .iter()
            .filter(|link| link.parent == Some(arrival.device));
        Some((
            pod.id,
            children.find(|link| link.has_address(addressee))?.index,
        ))
    })?;
    let in_the_pod = events[index + 1..]
        .iter()
        .position(|later| later.netns == pod);
    let at = in_the_pod.map_or(events.len(), |offset| index + 1 + offset);
    let has_ended = |event: &Event| event.point == Point::Transmit || event.loss().is_some();
    let delivery = Event {
        netns: pod,
        device: link,
        ..arrival.clone()
    };
    (!events[index..at].iter().any(has_ended)).then(|| events.insert(at, delivery))
}

/// The machine that the node's IPsec would encrypt it for. The endpoint that a Service gives it is
/// not seen either, so all of them must be behind IPsec.
pub(super) fn ipsec_peer(event: &Event, node: &Node) -> Option<IpAddr> {
    let dialled = [event.outermost().destination];
    let peer_for = |destination: &SocketAddr| {
        let mut query = as_made(event);
        query.tuple.destination = *destination;
        let policy = node.host.ipsec.policy_for("out", &query)?;
        let is_local = node.namespaces().any(|here| here.owns(destination.ip()));
        (policy.encrypts && !policy.blocks && !is_local)
            .then(|| policy.peer.unwrap_or(destination.ip()))
    };
    let destinations = match node.endpoints(event.headers.protocol, dialled[0]) {
        [] => &dialled,
        endpoints => endpoints,
    };
    destinations
        .iter()
        .map(peer_for)
        .reduce(|one, other| other.and(one))?
}

fn as_made(event: &Event) -> RouteQuery<'static> {
    RouteQuery {
        protocol: event.headers.protocol,
        tuple: event.outermost(),
        input: None,
        mark: event.mark,
        user: 0,
    }
}

/// ESP has no ports, so a packet that IPsec takes is not seen to leave.
fn out_encrypted(events: &[Event], node: &Node) -> Option<Event> {
    let last = events.last().filter(|last| last.netns == node.host.id)?;
    if matches!(last.point, Point::Transmit | Point::Drop(_) | Point::Socket) {
        return None;
    }
    let (mut query, peer) = (as_made(last), ipsec_peer(last, node)?);
    query.tuple.destination.set_ip(peer);
    Some(Event {
        point: Point::Transmit,
        device: node.host.choose_route(&query).device()?,
        ..last.clone()
    })
}
