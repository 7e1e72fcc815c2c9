//! A promiscuous bridge passes up a copy of each frame, stripped of its conntrack state. If the
//! packet's destination was translated, the node routes that copy back into the bridge. The pods
//! then answer it, with resets too, while the real exchange goes on unharmed.

use super::{Exchange, Packet};
use crate::capture::{Event, Point};
use crate::net::Tuple;
use crate::node::Node;

pub fn remove(exchange: &mut Exchange, node: &Node) {
    // The answer to it may come after the copy's own events are gone.
    if let Some(copy) = unmasqueraded(exchange, node) {
        exchange.unmasqueraded_copy = Some(Box::new(copy));
    }
    // In the middle of a connection, the kernel reports the copy and not the packet.
    (exchange.packets).retain(|packet| !is_routed_copy(packet.first(), node));
    if let Some(copy) = &exchange.unmasqueraded_copy {
        let packets = std::mem::take(&mut exchange.packets).into_iter();
        exchange.packets = packets
            .filter_map(|packet| packet.without(|event| follows_from(event, copy)))
            .collect();
    }
}

fn is_routed_copy(event: &Event, node: &Node) -> bool {
    let is_sent_back = event.point == Point::Transmit
        && event.netns == node.host.id
        && event.device == event.input_device
        && event.conntrack.is_none();
    is_sent_back
        && node.host.link(event.device).is_some_and(|link| {
            // Neighbours need no router. That tells a copy if tcpdump ran between two readings.
            let ends = event.outermost();
            let are_neighbours = (link.subnet_of(ends.source.ip()))
                .is_some_and(|subnet| subnet.contains(&ends.destination.ip()));
            link.is_bridge() && (link.promiscuous || are_neighbours)
        })
}

/// The server takes such a copy for another client's, and answers from its own address.
fn unmasqueraded(exchange: &Exchange, node: &Node) -> Option<Tuple> {
    let events = || exchange.packets.iter().flat_map(Packet::events);
    let copy = events().find(|event| is_routed_copy(event, node))?;
    let is_masqueraded = events()
        .filter_map(Event::translation)
        .any(|(original, reply)| original.source != reply.destination);
    (is_masqueraded && copy.far_end() != exchange.server).then_some(copy.headers.tuple)
}

/// A real packet has the copy's two ends only while the node is translating it.
fn follows_from(event: &Event, copy: &Tuple) -> bool {
    let ends = (event.headers.tuple.source, event.headers.tuple.destination);
    let either_way = [
        (copy.source, copy.destination),
        (copy.destination, copy.source),
    ];
    event.translation().is_none() && either_way.contains(&ends)
}
