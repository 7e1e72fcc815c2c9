//! The kernel copies packets, and the programs report the copies too. Their fates, often drops,
//! say nothing about the packet's own, so they are removed. The first event always stays.

use tracer_model::node::Node;
use tracer_model::record::{Event, LossKind, Point};

pub fn remove(events: &mut Vec<Event>, node: &Node) {
    for_sniffers(events);
    passed_up_by_a_bridge(events, node);
    flooded_to_other_pods(events, node);
    delivered_twice(events);
}

fn for_sniffers(events: &mut Vec<Event>) {
    if events.iter().any(|event| event.loss().is_none()) {
        events.retain(|event| {
            event
                .loss()
                .is_none_or(|loss| loss.kind() != LossKind::Harmless)
        });
    }
}

/// A promiscuous bridge, as under tcpdump, hands the node a copy of each frame that it forwards.
/// The node drops that copy, or routes it.
fn passed_up_by_a_bridge(events: &mut Vec<Event>, node: &Node) {
    let host = &node.host;
    let (mut is_dealt_with, mut is_a_copy) = (false, false);
    events.retain(|event| {
        let is_here = event.netns == host.id;
        if !is_here || event.point == Point::Receive {
            is_a_copy = is_here
                && is_dealt_with
                && host.link(event.device).is_some_and(|link| link.is_bridge());
            is_dealt_with = false;
        } else if !is_a_copy {
            is_dealt_with |= event.loss().is_some()
                || (event.point == Point::Transmit && host.bridge_of(event.device).is_some());
        }
        !is_a_copy
    });
}

fn flooded_to_other_pods(events: &mut Vec<Event>, node: &Node) {
    let port_of = |event: &Event| {
        let is_sent = event.point == Point::Transmit && event.netns == node.host.id;
        let port = is_sent.then(|| node.host.link(event.device))?;
        port.filter(|port| node.host.bridge_of(port.index).is_some())
    };
    let mut ports = events.iter().filter_map(port_of).map(|port| port.index);
    let Some(last) = events.last().filter(|_| {
        ports
            .next()
            .is_some_and(|first| ports.any(|other| other != first))
    }) else {
        return;
    };
    let Some(owner) = node
        .pod_at(last.headers.tuple.destination.ip())
        .map(|pod| pod.id)
    else {
        return;
    };
    let (mut has_flooded, mut is_first) = (false, true);
    events.retain(|event| {
        let port = port_of(event);
        has_flooded |= port.is_some();
        let to_another = port.is_some_and(|port| port.pod != Some(owner));
        let in_another = has_flooded && event.netns != node.host.id && event.netns != owner;
        std::mem::take(&mut is_first) || (!to_another && !in_another)
    });
}

/// When it reaches the same device several times, one that is not dropped is enough.
fn delivered_twice(events: &mut Vec<Event>) {
    let place = |event: &Event| (event.netns, event.device, event.headers.tuple, event.tunnel);
    let Some(end) = events
        .iter()
        .rfind(|event| event.point == Point::Receive)
        .map(place)
    else {
        return;
    };
    let is_arrival = |event: &Event| event.point == Point::Receive && place(event) == end;
    let Some(first) = events.iter().position(is_arrival) else {
        return;
    };
    let after = &events[first..];
    let arrivals = after.iter().filter(|event| is_arrival(event)).count();
    let drops = after.iter().filter(|event| event.loss().is_some()).count();
    // One that is sent on in between is circling, and its drop is its own.
    if arrivals > drops.max(1) && after.iter().all(|event| event.point != Point::Transmit) {
        let mut index = 0;
        events.retain(|event| {
            index += 1;
            index <= first + 1 || (!is_arrival(event) && event.loss().is_none())
        });
    }
}
