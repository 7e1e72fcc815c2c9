//! Gives each source a share of the watch, so that a flood from one cannot hide another's failures.
//!
//! A source is a namespace, or else all that comes from outside. A flow is turned away whole and
//! counted, so those that are followed lose nothing. The counts race between CPUs, which only
//! makes the limits a little loose.

use core::num::NonZeroU32;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_RING_SIZE};
use tracer_common::filter::{Endpoint, Flow, counter};

use super::parties::Parties;
use super::tick;
use crate::maps::{EVENTS, count};

/// In about a second. A source below the first is never turned away.
const FEW: u32 = 500;
const MOST: u32 = 45_000;
const FLAGS: u32 = Flow::NEEDS_NO_PORT | Flow::KEEPS_ITS_PORT;
const SOURCES: usize = 512;
const REFUSALS: usize = 256;

#[derive(Clone, Copy)]
struct Share {
    second: u32,
    used: u32,
}

static mut SHARES: [Share; SOURCES] = [Share { second: 0, used: 0 }; _];
/// The next sighting of a refused packet must not be taken for another source's.
static mut REFUSED: [u32; REFUSALS] = [0; _];

/// Returns the flow's flags. `netns` is zero for a flow from outside.
#[inline(never)]
pub fn admit(parties: &Parties, netns: u32, is_trouble: bool) -> Option<NonZeroU32> {
    let second = tick() >> 2;
    let hash = |end: &Endpoint| {
        (end.address[0] ^ end.address[3]).wrapping_mul(0x9e37_79b1) ^ u32::from(end.port)
    };
    let name =
        (hash(parties.client()) ^ second).wrapping_mul(0x85eb_ca6b) ^ hash(parties.dialled());
    let index =
        (netns % (SOURCES as u32 / 2 - 1) + u32::from(netns != 0)) * 2 + u32::from(is_trouble);
    let share = &raw mut SHARES;
    let refused = &raw mut REFUSED;
    // SAFETY: both indexes are in bounds, and any value there is valid.
    let (share, refused) = unsafe {
        (
            &mut (*share)[core::hint::black_box(index as usize) % SOURCES],
            &mut (*refused)[core::hint::black_box(name as usize) % REFUSALS],
        )
    };
    if *refused == name {
        return None;
    }
    if share.second != second {
        let is_still_busy = share.second.wrapping_add(1) == second && share.used > 2 * FEW;
        *share = Share {
            second,
            used: if is_still_busy { FEW } else { 0 },
        };
    }
    share.used += 1;
    if share.used <= FEW {
        return NonZeroU32::new(FLAGS);
    }
    let is_nearly_full =
        EVENTS.query(BPF_RB_AVAIL_DATA.into()) > EVENTS.query(BPF_RB_RING_SIZE.into()) / 4 * 3;
    if share.used <= MOST && !is_nearly_full {
        return NonZeroU32::new(FLAGS | Flow::OF_A_CROWD);
    }
    *refused = name;
    count(counter::TURNED_AWAY);
    None
}
