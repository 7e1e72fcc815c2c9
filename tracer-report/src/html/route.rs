//! The lanes of an exchange's diagram, and the way that its reply should have come.

use tracer_model::net::Direction;

use crate::view::{HopKind, HopView, Journey, PacketView};

#[derive(Clone, Debug, PartialEq)]
pub enum Lane {
    Pod {
        name: String,
        node: String,
    },
    Node(String),
    /// Whatever lies beyond a node's uplink.
    Network,
    /// An address whose holder is not known.
    Address(String),
}

impl Lane {
    pub fn of(hop: &HopView) -> Self {
        match hop.pod.clone() {
            Some(name) => Self::Pod {
                name,
                node: hop.node.clone(),
            },
            None => Self::Node(hop.node.clone()),
        }
    }
}

/// One step that a reply should have made.
pub struct Expected {
    pub lane: Lane,
    pub text: String,
    pub translates: bool,
}

/// The lanes that a packet crossed, in order.
pub fn path(packet: &PacketView) -> Vec<Lane> {
    let mut lanes: Vec<_> = packet
        .hops
        .iter()
        .flat_map(|hop| {
            let beyond = |kind| (hop.is_edge && hop.kind == kind).then_some(Lane::Network);
            [
                beyond(HopKind::Receive),
                Some(Lane::of(hop)),
                beyond(HopKind::Transmit),
            ]
        })
        .flatten()
        .collect();
    lanes.dedup();
    lanes
}

/// From the client on the left to the server on the right.
pub fn lanes(journey: &Journey, expected: &[Expected]) -> Vec<Lane> {
    let outwards = journey.packets.iter().flat_map(|packet| {
        let mut path = path(packet);
        if packet.direction == Direction::Reply {
            path.reverse();
        }
        path
    });
    let mut lanes = Vec::new();
    for lane in outwards.chain(expected.iter().rev().map(|step| step.lane.clone())) {
        if !lanes.contains(&lane) {
            lanes.push(lane);
        }
    }
    lanes
}

/// The request's way in reverse, undoing each translation. Nothing if the exchange worked.
pub fn expected_reply(journey: &Journey) -> Vec<Expected> {
    let first = journey
        .packets
        .iter()
        .find(|packet| packet.direction == Direction::Request);
    let Some(request) = first.filter(|_| !journey.is_success) else {
        return Vec::new();
    };
    let (mut lanes, Some(last)) = (path(request), request.hops.last()) else {
        return Vec::new();
    };
    let server = match journey.backend_owner.clone() {
        Some(name) if name == last.node => Lane::Node(name),
        Some(name) => Lane::Pod {
            name,
            node: last.node.clone(),
        },
        None => Lane::Address(journey.backend_ip.clone()),
    };
    if lanes.last() != Some(&server) || lanes.len() == 1 {
        lanes.push(server);
    }

    let step = |lane: &Lane, text, translates| Expected {
        lane: lane.clone(),
        text,
        translates,
    };
    let mut steps = Vec::new();
    let mut undone = Vec::new();
    for (index, lane) in lanes.iter().enumerate().rev() {
        if index + 1 == lanes.len() {
            steps.push(step(
                lane,
                format!("should be sent from {}", journey.backend),
                false,
            ));
        }
        let restored = if undone.contains(&lane) {
            Vec::new()
        } else {
            restorations(journey, request, lane)
        };
        undone.push(lane);
        steps.extend(restored.into_iter().map(|text| step(lane, text, true)));
        if index == 0 {
            steps.push(step(
                lane,
                format!("should reach the client from {}", journey.server),
                false,
            ));
        } else if steps.last().is_some_and(|last| last.lane != *lane) && *lane != Lane::Network {
            steps.push(step(lane, "should be passed on".to_owned(), false));
        }
    }
    steps
}

/// What conntrack in `lane` has to put back in a reply to `request`.
fn restorations(journey: &Journey, request: &PacketView, lane: &Lane) -> Vec<String> {
    let (mut source, mut destination) = (&journey.client, &journey.server);
    let mut restored = Vec::new();
    for hop in request.hops.iter().filter(|hop| hop.kind == HopKind::Nat) {
        if Lane::of(hop) == *lane {
            restored.extend(
                (hop.destination != *destination)
                    .then(|| format!("should have its source restored to {destination}")),
            );
            restored.extend(
                (hop.source != *source)
                    .then(|| format!("should have its destination restored to {source}")),
            );
        }
        (source, destination) = (&hop.source, &hop.destination);
    }
    restored.reverse();
    restored
}
