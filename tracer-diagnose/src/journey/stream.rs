//! A connection past its handshake: whether all that each end sent has reached the other.
//!
//! Data that was lost on another machine is never seen here. But the far end's later segments,
//! such as its answer to a keep-alive, are numbered from past that data, and so show the hole.

use tracer_model::net::{Direction, Protocol};
use tracer_model::node::Node;
use tracer_model::record::Content;

use super::exchange::Exchange;
use super::packet::Packet;

/// Data that was sent, and had not arrived when the connection was given up.
pub struct Stall<'a> {
    pub direction: Direction,
    pub missing_bytes: u32,
    /// The first of the missing segments, where this node saw it; a dropped one if there is any.
    pub packet: Option<&'a Packet>,
    /// The longest packet with data that did arrive that way, or zero.
    pub largest_passed: u32,
}

/// A segment, numbered from its sender's first byte.
struct Span<'a> {
    packet: &'a Packet,
    start: u32,
    end: u32,
}

impl Exchange {
    /// `None` unless somebody waited on it in vain.
    pub fn stall(&self, node: &Node) -> Option<Stall<'_>> {
        if self.is_midstream {
            return self.stall_midstream(node);
        }
        let was_waited_for = match self.onward {
            Some(onward) => onward.was_waited_for,
            None => self.dialogue()?.is_cut_short(),
        };
        if !was_waited_for || self.protocol != Protocol::Tcp {
            return None;
        }
        // No segment is a request's until the handshake has been answered.
        self.first_byte(Direction::Reply)?;
        (self.stall_going(Direction::Request, node))
            .or_else(|| self.stall_going(Direction::Reply, node))
    }

    /// The far end was heard from at least this long after all else, so a hole would have shown.
    pub fn was_quiet_for(&self, time_ns: u64, node: &Node) -> bool {
        let last_data = self.packets.iter().rfind(|packet| packet.is_substantial());
        let mut replies = self.going(Direction::Reply);
        let heard = replies.rfind(|reply| self.has_come_back(reply, node));
        (last_data.zip(heard)).is_some_and(|(data, heard)| {
            heard.first().time_ns.saturating_sub(data.first().time_ns) >= time_ns
        })
    }

    fn stall_going(&self, direction: Direction, node: &Node) -> Option<Stall<'_>> {
        let first_byte = self.first_byte(direction)?;
        let mut spans: Vec<_> = (self.going(direction))
            .filter_map(|packet| Span::of(packet, first_byte))
            .collect();
        spans.sort_by_key(|span| span.start);
        let mut arrived = self.acknowledged(direction, first_byte, node);
        // The client may not have acknowledged what it has only just got.
        for span in spans.iter().filter(|_| direction == Direction::Reply) {
            if span.start <= arrived && self.has_come_back(span.packet, node) {
                arrived = arrived.max(span.end);
            }
        }
        let sent = spans.iter().map(|span| span.end).max()?;
        // A FIN takes a number of its own.
        let missing_bytes = sent.checked_sub(arrived).filter(|missing| *missing > 1)?;
        let (passed, missing): (Vec<_>, Vec<_>) = (spans.iter())
            .filter(|span| span.start < span.end)
            .partition(|span| match direction {
                Direction::Request => span.end <= arrived,
                Direction::Reply => self.has_come_back(span.packet, node),
            });
        let missing = missing
            .iter()
            .filter(|span| span.end > arrived)
            .map(|span| span.packet);
        // The data may have got there, and only its acknowledgements not back.
        let acknowledgements = (self.going(Direction::Reply))
            .filter(|reply| direction == Direction::Request && !reply.is_refusal());
        let dropped = (missing.clone().chain(acknowledgements)).find(|one| one.loss().is_some());
        // One that is too long for a device is cut up, and only its pieces go on.
        let furthest = missing.min_by_key(|packet| {
            (
                packet.last().netns == packet.first().netns,
                packet.first().headers.length,
            )
        });
        Some(Stall {
            direction,
            missing_bytes,
            packet: dropped.or(furthest),
            largest_passed: (passed.iter().map(|span| span.packet.first().headers.length))
                .max()
                .unwrap_or(0),
        })
    }

    fn first_byte(&self, direction: Direction) -> Option<u32> {
        let mut packets = self.going(direction);
        match *packets
            .rfind(|one| one.content().has_flag(Content::SYN))?
            .content()
        {
            Content::Segment { sequence, .. } => Some(sequence.wrapping_add(1)),
            _ => None,
        }
    }

    /// How many bytes of those going in `direction` their receiver has acknowledged.
    fn acknowledged(&self, direction: Direction, first_byte: u32, node: &Node) -> u32 {
        let is_heard = |packet: &&Packet| match direction {
            Direction::Request => {
                packet.direction() == Direction::Reply && self.has_come_back(packet, node)
            }
            Direction::Reply => packet.direction() == Direction::Request,
        };
        let offsets =
            self.packets
                .iter()
                .filter(is_heard)
                .filter_map(|packet| match *packet.content() {
                    Content::Segment {
                        flags,
                        acknowledged,
                        ..
                    } if flags & Content::ACK != 0 => offset(acknowledged, first_byte),
                    _ => None,
                });
        offsets.max().unwrap_or(0)
    }

    fn has_come_back(&self, reply: &Packet, node: &Node) -> bool {
        self.arrival(reply, node).is_some() && reply.loss().is_none()
    }
}

impl<'a> Span<'a> {
    fn of(packet: &'a Packet, first_byte: u32) -> Option<Self> {
        let Content::Segment {
            flags,
            sequence,
            payload,
            ..
        } = *packet.content()
        else {
            return None;
        };
        let start = offset(sequence, first_byte).filter(|_| flags & Content::RST == 0)?;
        Some(Self {
            packet,
            start,
            end: start.saturating_add(payload),
        })
    }
}

/// `None` for a number from before the first byte, or from no part of this connection.
fn offset(number: u32, first_byte: u32) -> Option<u32> {
    Some(number.wrapping_sub(first_byte)).filter(|offset| *offset < 1 << 30)
}
