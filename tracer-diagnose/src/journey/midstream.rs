//! Trouble in a flow that was under way, of which a watch sees only the troubled packets.
//!
//! TCP mends most loss unnoticed, and many programs close with a reset. So a connection has failed
//! only if a rule cut it, if it made no headway for several of TCP's time-outs, or if a reset came
//! while its client was waiting for the server.

use tracer_model::net::{Direction, Protocol};
use tracer_model::node::Node;
use tracer_model::record::{Content, Event, LossKind, Mishap, Point, SocketNews};

use super::belonging::is_made_here;
use super::exchange::Exchange;
use super::fate::{Fate, Outcome, leaves_the_node};
use super::packet::Packet;
use super::stream::Stall;

/// With the shortest time-out that Linux has, the third comes after a second and a half.
const TIMEOUTS_OF_A_STALL: u8 = 3;

impl Exchange {
    /// Its handshake was answered.
    pub fn has_opened(&self) -> bool {
        !self.is_midstream
            && self
                .going(Direction::Reply)
                .any(|reply| reply.content().has_flag(Content::SYN))
    }

    pub fn mishap(&self) -> Option<Mishap> {
        Some(self.news.as_ref()?.mishap)
    }

    /// Its sender will try again, which shows the whole journey and whether it recovers.
    pub fn awaits_a_retransmission(&self) -> bool {
        let is_lost_data = |packet: &Packet| packet.loss().is_some() && data_of(packet).is_some();
        self.is_midstream
            && (matches!(self.mishap(), Some(Mishap::Resent { .. }))
                || self.packets.iter().any(is_lost_data))
    }

    /// A reset cut its client off while that was waiting for the server.
    pub fn was_cut_off(&self) -> bool {
        self.mishap() == Some(Mishap::Reset { was_waiting: true })
    }

    /// It is no failure whatever the node's state, so that need not be read for it.
    pub fn is_uneventful(&self, node: &Node) -> bool {
        let is_untracked = |sent: &Event| sent.conntrack.is_none();
        let has_escaped = |packet: &Packet| {
            !packet.is_refusal()
                && packet
                    .seen_at(&Point::Transmit, self.host)
                    .any(is_untracked)
        };
        let may_be_invalid = self.protocol == Protocol::Tcp
            && self.packets.iter().any(has_escaped)
            && self.packets.iter().any(Packet::is_refusal);
        self.is_midstream && self.fate_midstream(node).is_none() && !may_be_invalid
    }

    pub(super) fn hear(&mut self, news: SocketNews) {
        if self.is_midstream && !news.is_the_servers {
            (self.origin, self.server) = (Some(news.netns), news.server);
        }
        self.is_waiting = false;
        // A reset that ends a stall is not what went wrong.
        if self.stalled_socket().is_none()
            || matches!(
                news.mishap,
                Mishap::Resent {
                    times: TIMEOUTS_OF_A_STALL..,
                    ..
                }
            )
        {
            self.news = Some(news.into());
        }
    }

    /// Its first packet may have been seen only after NAT, and a later one from its start.
    pub(super) fn learn_its_ends(&mut self, event: &Event) {
        if self.origin.is_some() {
            return;
        }
        if event.direction == Direction::Request && is_made_here(event) {
            (self.origin, self.server) = (Some(event.netns), event.far_end());
        }
        if let Some((original, _)) = event.translation() {
            self.server = original.destination;
        }
    }

    pub(super) fn fate_midstream(&self, node: &Node) -> Option<Fate<'_>> {
        let fate = |outcome, packet| Some(Fate { outcome, packet });
        if let Some(stall) = self.stall_midstream(node) {
            let is_dropped = stall.packet.is_some_and(|packet| packet.loss().is_some());
            return fate(
                if is_dropped {
                    Outcome::Dropped
                } else {
                    Outcome::Stalled
                },
                stall.packet,
            );
        }
        let is_telling = |packet: &&Packet| {
            let is_ruled_out = |loss| {
                Some(LossKind::Netfilter) == loss
                    || packet.loss().is_some_and(|it| it.note.is_some())
            };
            match (self.protocol, packet.loss().map(|loss| loss.kind())) {
                (Protocol::Tcp, loss) => is_ruled_out(loss) && !packet.is_refusal(),
                (_, None | Some(LossKind::OtherHost)) => false,
                // Its client has had enough, and has closed its socket.
                (_, Some(loss)) => {
                    loss != LossKind::NoSocket || packet.direction() == Direction::Request
                }
            }
        };
        if let Some(dropped) = best_seen(self.packets.iter().filter(is_telling)) {
            return fate(Outcome::Dropped, Some(dropped));
        }
        let reset = self
            .going(Direction::Reply)
            .find(|reply| reply.content().has_flag(Content::RST));
        self.was_cut_off().then(|| fate(Outcome::Reset, reset))?
    }

    pub(super) fn stall_midstream(&self, node: &Node) -> Option<Stall<'_>> {
        let dropped = || {
            self.packets
                .iter()
                .filter(|packet| is_lost_on_its_way(packet))
        };
        // A sender on another machine shows its time-outs only by sending the same data again.
        let lost_again_and_again = dropped().find(|packet| {
            let twins = dropped().filter(|other| {
                other.direction() == packet.direction()
                    && data_of(other).map(|it| it.0) == data_of(packet).map(|it| it.0)
            });
            data_of(packet).is_some() && twins.count() > usize::from(TIMEOUTS_OF_A_STALL)
        });
        let (direction, missing_bytes) = (self.stalled_socket()).or_else(|| {
            Some((
                lost_again_and_again?.direction(),
                data_of(lost_again_and_again?)?.1,
            ))
        })?;
        let resent = || {
            self.going(direction)
                .filter(|packet| data_of(packet).is_some())
        };
        // The data may have got there, and only its acknowledgements not back.
        let packet = best_seen(resent().filter(|packet| is_lost_on_its_way(packet)))
            .or_else(|| {
                resent()
                    .rfind(|packet| leaves_the_node(packet.last(), node))
                    .filter(|_| dropped().next().is_none())
            })
            .or_else(|| best_seen(dropped()))
            .or_else(|| best_seen(resent().rev()));
        Some(Stall {
            direction,
            missing_bytes,
            packet,
            largest_passed: 0,
        })
    }

    fn stalled_socket(&self) -> Option<(Direction, u32)> {
        match self.news.as_deref()? {
            SocketNews {
                mishap:
                    Mishap::Resent {
                        times: TIMEOUTS_OF_A_STALL..,
                        unacknowledged,
                        ..
                    },
                is_the_servers,
                ..
            } => Some((
                if *is_the_servers {
                    Direction::Reply
                } else {
                    Direction::Request
                },
                *unacknowledged,
            )),
            _ => None,
        }
    }
}

/// Its sequence number, and how many bytes it has.
fn data_of(packet: &Packet) -> Option<(u32, u32)> {
    match *packet.content() {
        Content::Segment {
            sequence,
            payload: payload @ 1..,
            ..
        } => Some((sequence, payload)),
        _ => None,
    }
}

/// What a TCP socket throws away, it has had its reasons to, and its peer hears of them.
fn is_lost_on_its_way(packet: &Packet) -> bool {
    packet.loss().is_some_and(|loss| {
        let is_tcps_own = loss
            .reason
            .as_deref()
            .is_some_and(|it| it.starts_with("TCP_") && it != "TCP_CSUM")
            || (loss.reason.is_none()
                && loss
                    .function
                    .as_deref()
                    .is_some_and(|it| it.starts_with("tcp_")));
        match loss.kind() {
            LossKind::NoSocket => false,
            LossKind::Other => !is_tcps_own,
            _ => !packet.is_refusal(),
        }
    })
}

/// The first drop is seen alone, and the next with the whole journey that led to it.
fn best_seen<'a>(packets: impl Iterator<Item = &'a Packet>) -> Option<&'a Packet> {
    packets.min_by_key(|packet| std::cmp::Reverse(packet.events().len()))
}
