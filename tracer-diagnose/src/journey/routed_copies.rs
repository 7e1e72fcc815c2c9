//! A promiscuous bridge passes up a copy of each frame, stripped of its conntrack state. If the
//! packet's destination was translated, the node routes that copy back into the bridge. The pods
//! answer it too, and neither the copy nor those answers say how the real exchange went.

use tracer_model::net::{Direction, Tuple};
use tracer_model::node::Node;
use tracer_model::record::{Content, Event, LossKind, Point};

use super::{Exchange, Packet};

pub fn remove(exchange: &mut Exchange, node: &Node) {
    let copy = events(exchange).find(|event| is_routed_copy(event, node));
    if let Some(copy) = copy.filter(|copy| copy.far_end() != exchange.server) {
        exchange.routed_copy = Some(Box::new(copy.headers.tuple));
    }
    // In the middle of a connection, the kernel reports the copy and not the packet.
    (exchange.packets).retain(|packet| !is_routed_copy(packet.first(), node));
    // Without kube-proxy, a program may have translated a packet that conntrack never saw.
    if node.services().mode.is_some() {
        (exchange.packets).retain_mut(|packet| end_at_the_bridge(packet, node));
    }
    let Some(&copy) = exchange.routed_copy.as_deref() else {
        return;
    };
    let request = exchange.request();
    if request.is_some_and(|request| is_passed_up(request.last(), node)) {
        // Only the copy reached the server.
        (exchange.packets).retain(|packet| !is_untranslated(packet.first(), copy));
    } else if request.is_some_and(is_dropped_after_dnat) || is_masqueraded(exchange) {
        // The server knows the client's own address only from the copy.
        (exchange.packets)
            .retain_mut(|packet| packet.retain(|event| !is_untranslated(event, copy)));
    } else {
        keep_the_first_reset(exchange, copy);
    }
}

fn events(exchange: &Exchange) -> impl Iterator<Item = &Event> {
    exchange.packets.iter().flat_map(Packet::events)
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

/// A bridge that passes a copy up discards the packet without a trace if it has no port for it.
/// The copy's arrival is then the last that is known of the packet.
fn end_at_the_bridge(packet: &mut Packet, node: &Node) -> bool {
    let (mut came_as, mut is_a_copy) = (None, false);
    packet.retain(|event| {
        if event.netns != node.host.id || event.point != Point::Receive {
            came_as = came_as.filter(|_| event.point != Point::Transmit && event.loss().is_none());
            is_a_copy &= event.conntrack.is_none();
            return !is_a_copy;
        }
        let destination = event.outermost().destination;
        let is_translated = came_as
            .replace(destination)
            .is_some_and(|before| before != destination);
        is_a_copy = is_translated && is_passed_up(event, node);
        true
    })
}

fn is_passed_up(event: &Event, node: &Node) -> bool {
    event.point == Point::Receive
        && event.netns == node.host.id
        && event.conntrack.is_none()
        && (node.host.link(event.device)).is_some_and(|link| link.is_bridge() && link.promiscuous)
}

fn is_masqueraded(exchange: &Exchange) -> bool {
    let mut translations = events(exchange).filter_map(Event::translation);
    translations.any(|(original, reply)| original.source != reply.destination)
}

fn is_dropped_after_dnat(request: &Packet) -> bool {
    let mut events = request.events().iter();
    events.any(|event| event.lost_to(LossKind::Netfilter) && event.translation().is_some())
}

/// It is between the copy's two ends, and conntrack is not translating it.
fn is_untranslated(event: &Event, copy: Tuple) -> bool {
    let ends = (event.headers.tuple.source, event.headers.tuple.destination);
    let either_way = [
        (copy.source, copy.destination),
        (copy.destination, copy.source),
    ];
    event.translation().is_none() && either_way.contains(&ends)
}

/// A server that refuses the SYN refuses its copy too. The first reset ends the conntrack entry,
/// so the second comes from the wrong address.
fn keep_the_first_reset(exchange: &mut Exchange, copy: Tuple) {
    let is_a_reset = |packet: &Packet| {
        packet.direction() == Direction::Reply && packet.content().has_flag(Content::RST)
    };
    let is_translated =
        |packet: &Packet| packet.events().iter().any(|at| at.translation().is_some());
    if !(exchange.packets.iter()).any(|packet| is_a_reset(packet) && is_translated(packet)) {
        return;
    }
    exchange.packets.retain_mut(|packet| {
        let mut has_passed = false;
        let is_its_own = |event: &Event| {
            has_passed |= event.translation().is_some();
            !(has_passed && is_untranslated(event, copy))
        };
        !is_a_reset(packet) || (is_translated(packet) && packet.retain(is_its_own))
    });
}
