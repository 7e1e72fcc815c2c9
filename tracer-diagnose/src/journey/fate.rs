//! What became of an exchange, before anyone asks why.

use schemars::JsonSchema;
use serde::Serialize;
use tracer_model::net::{Direction, Protocol};
use tracer_model::node::Node;
use tracer_model::record::{Content, Event, LossKind, Point, Response};
use tracer_model::text::Redact;

use super::exchange::Exchange;
use super::packet::Packet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema, Redact)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Answered,
    /// A datagram reached its server, and needs no reply.
    Delivered,
    /// The reply came back from an address that the client did not dial.
    Misaddressed,
    Dropped,
    /// A reset or an ICMP error came back, and no drop was seen here.
    Refused,
    /// It left the node and nothing came back.
    Left,
    /// It reached its server on this node, which sent nothing back.
    Unanswered,
    /// It was last seen inside the node.
    Vanished,
    /// No packet of it was seen.
    Unseen,
    /// The connection opened, and data that was sent on it did not arrive. No drop was seen here.
    Stalled,
    /// A reset cut the connection while its client was waiting for the server.
    Reset,
}

/// Nobody sends a request again sooner.
const RETRY_NS: u64 = 500_000_000;

#[derive(Clone, Copy)]
pub struct Fate<'a> {
    pub outcome: Outcome,
    /// The packet that shows it.
    pub packet: Option<&'a Packet>,
}

impl Outcome {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Answered | Self::Delivered)
    }

    /// Waiting longer would not change it.
    pub fn is_final(self) -> bool {
        matches!(
            self,
            Self::Answered | Self::Misaddressed | Self::Dropped | Self::Refused | Self::Reset
        )
    }
}

impl Exchange {
    pub fn fate(&self, node: &Node) -> Fate<'_> {
        let fate = |outcome, packet| Fate {
            outcome,
            packet: Some(packet),
        };
        if let Some(fate) = self
            .is_midstream
            .then(|| self.fate_midstream(node))
            .flatten()
        {
            return fate;
        }
        if let Some(stall) = self.stall(node) {
            let is_dropped = stall.packet.is_some_and(|packet| packet.loss().is_some());
            return Fate {
                outcome: if is_dropped {
                    Outcome::Dropped
                } else {
                    Outcome::Stalled
                },
                // With none of the data in sight, the segment that shows the hole stands for it.
                packet: stall.packet.or(self.going(stall.direction).next_back()),
            };
        }
        let has_reply = self.response.as_ref().is_some_and(Response::is_reply);
        if let Some(first) = has_reply.then(|| self.failed_first_try(node)).flatten() {
            let outcome = if first.loss().is_some() {
                Outcome::Dropped
            } else {
                Outcome::Vanished
            };
            return fate(outcome, first);
        }
        if has_reply {
            return Fate {
                outcome: Outcome::Answered,
                packet: None,
            };
        }
        if let Some(reply) = self
            .going(Direction::Reply)
            .find(|reply| self.is_misaddressed(reply, node))
        {
            return fate(Outcome::Misaddressed, reply);
        }
        // A probe's own socket says whether it was answered.
        if self.probe.is_none()
            && let Some(reply) = self
                .going(Direction::Reply)
                .find(|reply| self.is_answer(reply, node))
        {
            return match self.dropped_long_before(reply) {
                Some(first_try) => fate(Outcome::Dropped, first_try),
                None => fate(Outcome::Answered, reply),
            };
        }
        let mut substantial = self.packets.iter().filter(|packet| packet.is_substantial());
        let overflowed = || {
            self.packets
                .iter()
                .find(|packet| kind_of(packet) == Some(LossKind::ListenOverflow))
        };
        // Of twins that cross a promiscuous bridge together, one can be given the other's copy.
        if let Some(lost) = substantial
            .clone()
            .filter(|packet| packet.loss().is_some())
            .min_by_key(|packet| kind_of(packet) == Some(LossKind::OtherHost))
            .or_else(overflowed)
        {
            return fate(Outcome::Dropped, lost);
        }
        if let Some(refusal) = self
            .going(Direction::Reply)
            .find(|reply| reply.is_refusal())
        {
            return fate(Outcome::Refused, refusal);
        }
        match substantial.next_back() {
            Some(packet) => fate(self.ending(packet, node), packet),
            None => Fate {
                outcome: Outcome::Unseen,
                packet: None,
            },
        }
    }

    /// Its last packet neither ended, nor arrived, nor left the node.
    pub fn is_out_of_sight(&self, node: &Node) -> bool {
        let Fate { outcome, packet } = self.fate(node);
        let is_held = |packet: &Packet| {
            packet.loss().is_none()
                && packet.last().netns == node.host.id
                && packet.last().point == Point::Receive
        };
        outcome == Outcome::Vanished || (outcome == Outcome::Stalled && packet.is_none_or(is_held))
    }

    /// A SYN that got no further than this node, and was sent again, perhaps to another backend.
    pub fn failed_first_try(&self, node: &Node) -> Option<&Packet> {
        let mut tries = self
            .going(Direction::Request)
            .filter(|one| one.content().has_flag(Content::SYN));
        let (first, _) = (tries.next()?, tries.next()?);
        let has_vanished = !self.is_lossy && self.ending(first, node) == Outcome::Vanished;
        (first.loss().is_some() || has_vanished).then_some(first)
    }

    /// A SYN that left the node, and was answered only when it had been sent again.
    pub fn unanswered_first_try(&self, node: &Node) -> Option<&Packet> {
        let mut tries = self
            .going(Direction::Request)
            .filter(|one| one.content().has_flag(Content::SYN));
        let (first, second) = (tries.next()?, tries.next_back()?);
        let answered_ns = self.going(Direction::Reply).next()?.first().time_ns;
        let has_waited = second.first().time_ns.saturating_sub(first.first().time_ns) >= RETRY_NS;
        (has_waited
            && answered_ns > second.first().time_ns
            && leaves_the_node(first.last(), node)
            && !self.is_lossy)
            .then_some(first)
    }

    /// The client got its answer only by waiting and asking again. A copy's drop comes at once.
    fn dropped_long_before(&self, answer: &Packet) -> Option<&Packet> {
        let is_early =
            |one: &&Packet| one.last().time_ns.saturating_add(RETRY_NS) <= answer.first().time_ns;
        let is_lost = |one: &&Packet| {
            !matches!(
                kind_of(one),
                None | Some(LossKind::OtherHost | LossKind::NoSocket)
            )
        };
        // A slow server's answer can follow a copy's drop by any time.
        let was_sent_again = |one: &&Packet| {
            self.going(one.direction())
                .any(|later| later.first().time_ns >= one.last().time_ns.saturating_add(RETRY_NS))
        };
        (self
            .packets
            .iter()
            .filter(|one| one.is_substantial() && !self.is_midstream))
        .filter(is_lost)
        .filter(is_early)
        .find(was_sent_again)
    }

    /// The request left the node outside any tunnel, with a pod's own address.
    pub fn left_unmasqueraded(&self, node: &Node) -> bool {
        self.request().map(Packet::last).is_some_and(|last| {
            leaves_the_node(last, node)
                && last.tunnel.is_none()
                && node.pod_at(last.headers.tuple.source.ip()).is_some()
        })
    }

    /// A switch flooded it here, though it was for another machine, which may well have got it too.
    pub fn is_overheard(&self, node: &Node) -> bool {
        let is_stray = |packet: &Packet| {
            let (first, last) = (packet.first(), packet.last());
            let addressee = first.outermost().destination;
            kind_of(packet) == Some(LossKind::OtherHost)
                && (first.device, first.tunnel) == (last.device, last.tunnel)
                && node.namespaces().all(|here| !here.owns(addressee.ip()))
        };
        self.origin.is_none() && self.packets.iter().all(is_stray)
    }

    fn is_misaddressed(&self, reply: &Packet, node: &Node) -> bool {
        let is_error = matches!(reply.content(), Content::Error { .. });
        // Within the client's own namespace, NAT is undone before the reply is first seen.
        let right_sources = [self.expected_source(), self.server];
        // A rule's own reset goes straight back over a bridge, past NAT. The rule is then the fault.
        let is_a_rejection = reply.is_refusal()
            && self
                .request()
                .is_some_and(|it| kind_of(it) == Some(LossKind::Netfilter));
        // The node's own sockets get their replies translated after the last sighting.
        !is_error
            && !is_a_rejection
            && !self.is_midstream
            && self.origin != Some(node.host.id)
            && self
                .arrival(reply, node)
                .is_some_and(|at| !right_sources.contains(&at.headers.tuple.source))
    }

    fn is_answer(&self, reply: &Packet, node: &Node) -> bool {
        // A client that has its answer from another server, or gave up, has closed its socket.
        let came_late = kind_of(reply) == Some(LossKind::NoSocket)
            && reply.last().headers.tuple.source == self.server;
        reply.is_substantial()
            && self.arrival(reply, node).is_some()
            && (reply.loss().is_none() || came_late)
    }

    fn ending(&self, packet: &Packet, node: &Node) -> Outcome {
        let last = packet.last();
        let destination = last.headers.tuple.destination.ip();
        let is_home = node.namespace(last.netns).is_some_and(|here| here.owns(destination))
            // IPVS keeps its Service addresses on a device of the node.
            && (last.point == Point::Socket || node.service_port(self.protocol, last.headers.tuple.destination).is_none());
        // With no listener it would have been refused, so a hostPort or a NodePort took it elsewhere.
        let was_taken_on = self.protocol == Protocol::Tcp
            && last.netns == node.host.id
            && last.point != Point::Socket
            && node.host.sockets.is_some()
            && (node
                .host
                .socket_for(self.protocol, last.headers.tuple.destination))
            .is_none();
        if leaves_the_node(last, node) {
            Outcome::Left
        } else if !is_home
            || was_taken_on
            || packet.direction() == Direction::Reply
            || last.point == Point::Transmit
        {
            Outcome::Vanished
        } else if self.protocol == Protocol::Udp && !self.is_dns() {
            Outcome::Delivered
        } else {
            Outcome::Unanswered
        }
    }
}

fn kind_of(packet: &Packet) -> Option<LossKind> {
    Some(packet.loss()?.kind())
}

pub(super) fn leaves_the_node(event: &Event, node: &Node) -> bool {
    let Some(link) = node
        .link(event.netns, event.device)
        .filter(|_| event.point == Point::Transmit)
    else {
        return false;
    };
    let leads_inward = match node.pod(event.netns) {
        Some(pod) => node
            .host
            .links
            .iter()
            .any(|port| port.pod == Some(pod.id) && port.peer == Some(link.index)),
        None => link.pod.is_some() || link.is_bridge(),
    };
    !leads_inward && !link.loopback
}
