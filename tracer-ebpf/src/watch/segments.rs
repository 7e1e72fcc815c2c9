//! TCP in a watch of everything. A connection under way has no state here at all.
//!
//! A segment that was dropped, or that its socket has had to send again, is marked by its sequence
//! number. NAT and tunnels leave that alone, so its next copy is known at every hop, and the
//! connection stops costing anything as soon as it moves on.

use tracer_common::event::point;
use tracer_common::filter::{Flow, namespace};

use super::{Sighting, Verdict, client_of, tick};
use crate::filter::flow_of;
use crate::headers::{ACK, RST, SYN};

const MARKS_LEN: usize = 4096;
/// A little over the longest that TCP waits to send again.
const MARK_TICKS: u16 = 512;

#[derive(Clone, Copy)]
struct Mark {
    sequence: u32,
    tick: u16,
    is_reply: u16,
}

static mut MARKS: [Mark; MARKS_LEN] = [Mark {
    sequence: 0,
    tick: 0,
    is_reply: 0,
}; _];

/// `sequence` is as a packet has it, so its highest bits are those that change with each segment.
#[inline(always)]
fn slot(sequence: u32) -> &'static mut Mark {
    let marks = &raw mut MARKS;
    // SAFETY: the index is in bounds, and a race for the slot costs one segment its journey.
    unsafe { &mut (*marks)[(sequence >> (32 - MARKS_LEN.ilog2())) as usize] }
}

#[inline(always)]
pub fn is_marked(sequence: u32) -> bool {
    slot(sequence).sequence == sequence
}

#[inline(always)]
pub fn mark(sequence: u32, is_reply: bool) {
    *slot(sequence) = Mark {
        sequence,
        tick: tick() as u16,
        is_reply: is_reply.into(),
    };
}

#[inline(never)]
pub fn judge(seen: &Sighting) -> Verdict {
    let (ends, flags) = (seen.ends, seen.ends.tcp_flags);
    if flags & SYN != 0 {
        let is_reply = flags & ACK != 0;
        return Verdict::report(is_reply).with(Verdict::OPENS, !is_reply && seen.may_open());
    }
    let mark_here = *slot(ends.sequence);
    if mark_here.sequence == ends.sequence
        && (tick() as u16).wrapping_sub(mark_here.tick) < MARK_TICKS
    {
        return Verdict::report(mark_here.is_reply != 0).with(Verdict::UNDER_WAY, true);
    }
    let is_dropped = seen.point == point::DROP;
    let has_escaped_conntrack = seen.point == point::TRANSMIT
        && seen.place & namespace::NODE != 0
        && ends.inner_offset == 0
        && seen.entry.info() == 0;
    if seen.place == 0 || (flags & RST == 0 && !is_dropped && !has_escaped_conntrack) {
        return Verdict::IGNORE;
    }
    // With no ACK, a reset says that its sender knew of no such connection.
    let is_reply =
        seen.seems_a_reply() || (flags & RST != 0 && flow_of(&ends.destination).is_some());
    if flags & RST != 0 && flags & ACK != 0 && !is_reply {
        return Verdict::IGNORE;
    }
    if flags & RST == 0 && !is_dropped {
        let flow = flow_of(client_of(ends, is_reply));
        let is_translated = flow.is_some_and(|flow| flow.flags & Flow::TRANSLATED != 0);
        return if is_translated {
            Verdict::report(is_reply)
        } else {
            Verdict::IGNORE
        };
    }
    let is_followed_already = seen.point == point::FUNCTION
        || (!is_dropped && flow_of(client_of(ends, is_reply)).is_some());
    Verdict::report(is_reply)
        .with(
            Verdict::OPENS | Verdict::IS_ONE_MORE | Verdict::TROUBLE,
            !is_followed_already,
        )
        .with(Verdict::UNDER_WAY, is_dropped)
        .with(
            Verdict::MARKS,
            is_dropped && ends.length > 0 && flags & RST == 0,
        )
}
