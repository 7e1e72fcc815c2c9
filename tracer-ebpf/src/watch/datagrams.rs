//! UDP in a watch of everything. Nothing in a datagram says that it is its flow's first.
//!
//! So each pair of ends that is seen, before NAT or after, has an entry that counts its first few
//! sightings down. After that only its drops are reported, until a pause makes it a new exchange.
//! An entry that is pushed out is made again, and its flow is then reported as if it were new.

use crate::filter::flow_of;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::event::{Conntrack, point};
use tracer_common::filter::{Endpoint, Flow};
use tracer_common::watch::OPENING_SIGHTINGS;

use super::{DNS_PORT, Sighting, Verdict, tick};
use crate::conntrack::ANY_NAT;
use crate::headers::Ends;

const PAUSE_TICKS: u32 = 4;
/// Linux gives clients their ports from here up.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// The loader sets the size.
#[map]
static PAIRS: LruHashMap<u64, Pair> = LruHashMap::with_max_entries(1, 0);

#[derive(Clone, Copy)]
#[repr(C)]
struct Pair {
    last_tick: u32,
    /// The sightings still to report, by [`way`].
    left: [u8; 2],
    way_of_replies: u8,
    /// NAT took it off port 53. Each query is an exchange, so it never settles.
    is_dns: u8,
}

/// Of one end, with its address and its port as a packet has them.
#[inline(always)]
pub fn hash(address: [u64; 2], port: u16) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed =
        (address[0].wrapping_mul(ODD) ^ address[1] ^ (u64::from(port) << 8)).wrapping_mul(ODD);
    (mixed ^ (mixed >> 29)).wrapping_mul(ODD)
}

/// Whether there is nothing more to report of this flow's packets that go this way.
#[inline(always)]
pub fn is_settled(ends: [u64; 2]) -> bool {
    let Some(pair) = pair_of(ends) else {
        return false;
    };
    if *pair.left(ends) != 0 {
        return false;
    }
    let now = tick();
    match now.wrapping_sub(pair.last_tick) {
        // Not written each time, as every CPU that has this flow would then wait for the others.
        0 => true,
        1..=PAUSE_TICKS => {
            pair.last_tick = now;
            true
        }
        _ => false,
    }
}

#[inline(never)]
pub fn judge(seen: &Sighting) -> Verdict {
    let (source, destination) = (&seen.ends.source, &seen.ends.destination);
    if source.port == DNS_PORT || destination.port == DNS_PORT {
        let is_reply =
            destination.port != DNS_PORT || (source.port == DNS_PORT && seen.seems_a_reply());
        return Verdict::report(is_reply)
            .with(Verdict::DNS, true)
            .with(Verdict::OPENS, !is_reply && seen.may_open());
    }
    let ends = [hash_of(source), hash_of(destination)];
    let is_translated = seen.ends.inner_offset == 0 && seen.entry.status() & ANY_NAT != 0;
    let is_new =
        seen.place != 0 && seen.point != point::FUNCTION && begin(seen, ends, is_translated);
    let Some(pair) = pair_of(ends) else {
        return Verdict::IGNORE;
    };
    let (is_reply, is_dns) = (way(ends) == pair.way_of_replies, pair.is_dns != 0);
    let verdict = Verdict::report(is_reply)
        .with(Verdict::DNS, is_dns)
        .with(Verdict::UNDER_WAY, !is_new && !is_dns);
    let left = pair.left(ends);
    if *left == 0 {
        return match seen.point == point::DROP && seen.place != 0 {
            true => verdict.with(
                Verdict::OPENS | Verdict::IS_ONE_MORE | Verdict::TROUBLE,
                true,
            ),
            false => Verdict::IGNORE,
        };
    }
    if !is_dns && (seen.point == point::TRANSMIT || seen.point == point::RECEIVE) {
        *left -= 1;
    }
    // One socket can open any number of flows.
    verdict
        .with(Verdict::OPENS, is_new && !is_reply && seen.may_open())
        .with(Verdict::IS_ONE_MORE, !is_translated)
}

/// For a flow that is not to be followed.
#[inline(never)]
pub fn settle(ends: &Ends) {
    if let Some(pair) = pair_of([hash_of(&ends.source), hash_of(&ends.destination)]) {
        (pair.left, pair.is_dns) = ([0; 2], 0);
    }
}

/// It counts as an answer to the datagram that it quotes, so a closed port cannot flood the ring.
#[inline(never)]
pub fn takes_an_error(quoted: &Ends) -> bool {
    let ends = [hash_of(&quoted.destination), hash_of(&quoted.source)];
    let Some(pair) = pair_of(ends).filter(|pair| pair.is_dns == 0) else {
        return true;
    };
    let left = pair.left(ends);
    core::mem::replace(left, left.saturating_sub(1)) != 0
}

/// Returns whether this sighting is the first of its pair, or the first after a pause.
#[inline(always)]
fn begin(seen: &Sighting, ends: [u64; 2], is_translated: bool) -> bool {
    let now = tick();
    let is_reply = match pair_of(ends) {
        Some(pair) if now.wrapping_sub(pair.last_tick) <= PAUSE_TICKS => {
            pair.last_tick = now;
            return false;
        }
        // A slow answer, unless it is between peers with fixed ports, which take turns to ask.
        Some(pair) if seen.ends.destination.port >= FIRST_EPHEMERAL_PORT => {
            way(ends) == pair.way_of_replies
        }
        _ => is_answering(seen),
    };
    let is_dns = if is_translated {
        seen.entry.original().destination_port() == DNS_PORT
    } else {
        was_a_query(seen)
    };
    let pair = Pair {
        last_tick: now,
        left: [OPENING_SIGHTINGS; 2],
        way_of_replies: way(ends) ^ u8::from(!is_reply),
        is_dns: is_dns.into(),
    };
    PAIRS.insert(ends[0].wrapping_add(ends[1]), pair, 0).is_ok()
}

/// IPVS and eBPF datapaths can change a query's port too, and leave conntrack out of it.
#[inline(always)]
fn was_a_query(seen: &Sighting) -> bool {
    let is_passed_on = !seen.is_made_here && seen.point != point::RECEIVE;
    is_passed_on && flow_of(&seen.ends.source).is_some_and(|flow| flow.flags & Flow::DNS != 0)
}

/// For a flow whose first request was not seen, or a reply that comes from another address.
#[inline(always)]
fn is_answering(seen: &Sighting) -> bool {
    let is_new_to_conntrack = seen.ends.inner_offset == 0 && seen.entry.info() == Conntrack::NEW;
    let is_to_a_client = seen.ends.destination.port >= FIRST_EPHEMERAL_PORT;
    let is_from_a_server = seen.ends.source.port < FIRST_EPHEMERAL_PORT;
    is_to_a_client
        && !is_new_to_conntrack
        && (is_from_a_server || flow_of(&seen.ends.destination).is_some())
}

impl Pair {
    #[inline(always)]
    fn left(&mut self, ends: [u64; 2]) -> &mut u8 {
        let [one_way, other_way] = &mut self.left;
        if way(ends) == 0 { one_way } else { other_way }
    }
}

#[inline(always)]
fn way(ends: [u64; 2]) -> u8 {
    (ends[0] < ends[1]).into()
}

#[inline(always)]
fn hash_of(end: &Endpoint) -> u64 {
    let [a, b, c, d] = end.address.map(u64::from);
    hash([a | (b << 32), c | (d << 32)], end.port.to_be())
}

#[inline(always)]
fn pair_of(ends: [u64; 2]) -> Option<&'static mut Pair> {
    // SAFETY: a map value stays valid until the program returns, and its fields are only hints.
    PAIRS
        .get_ptr_mut(ends[0].wrapping_add(ends[1]))
        .map(|pair| unsafe { &mut *pair })
}
