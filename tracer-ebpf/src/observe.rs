//! The path that every program shares: place the packet, filter it, and report it.

use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use tracer_common::event::{Event, HEADERS_LEN, point};
use tracer_common::filter::{Flow, counter, is_sampled, namespace};
use tracer_common::giving_up::reason;

use crate::conntrack::Entry;
use crate::filter::{self, Followed};
use crate::giving_up::{give_up, is_logging};
use crate::glance::{is_ip, is_vlan};
use crate::headers::{Ends, Reading, SYN_OR_RST, TCP, UDP};
use crate::kernel::{Address, Skb, blur, layout};
use crate::maps::{EVENTS, NAMESPACES, SAMPLING, copied, count};
use crate::recent;
use crate::watch::{self, Sighting};

const VLAN_TAG_LEN: u32 = 4;
/// A quiet source's flows are sampled only once that of the busy ones has not been enough.
const SPARED_HALVINGS: u32 = 4;

/// Reports `skb` at `point` if it is followed. `netns` is zero where only the packet can say.
/// `describe` adds what this program alone knows.
#[inline(always)]
pub fn observe(skb: Skb, point: u8, netns: u32, describe: impl FnOnce(&mut Event)) -> Option<()> {
    observe_like(point, skb, point, netns, describe)
}

/// For a `point` that is known only when the program runs. The packet is treated as at the
/// constant `like`, which spares the verifier the ways of all other points.
#[inline(always)]
pub fn observe_like(
    like: u8,
    skb: Skb,
    point: u8,
    netns: u32,
    describe: impl FnOnce(&mut Event),
) -> Option<()> {
    let (network_header, end) = skb.linear_part();
    let start = if like == point::RECEIVE {
        past_the_tags(skb)
    } else {
        network_header
    };
    let mut ends = Ends::EMPTY;
    match ends.read(start, end) {
        Reading::Whole => {}
        reading => {
            if is_logging() {
                explain_unread(skb, reading, &ends, point, netns);
            }
            if like == point::DROP && reading.missed_the_ports() {
                count_unread_drop(skb);
            }
            return None;
        }
    }
    blur(&mut ends);
    let entry = Entry::of(skb);
    if !watch::takes(&ends) && !filter::may_be_followed(&ends, entry) {
        return None;
    }

    let mut netns = if netns != 0 { netns } else { netns_of(skb) };
    let mut place = if netns != 0 {
        match copied(NAMESPACES.get_ptr(netns)) {
            Some(place) => place,
            None if is_logging() && filter::is_followed(&ends) => {
                return give_up(reason::UNKNOWN_NAMESPACE, point);
            }
            None => return None,
        }
    } else {
        0
    };
    if like != point::RECEIVE && place & namespace::PROXYING != 0 {
        start_if_opened_here(skb, &ends, point);
    }
    let followed = if watch::takes(&ends) {
        let is_made_here = like != point::RECEIVE
            && ends.inner_offset == 0
            && place != 0
            && skb.0.read::<u32>(layout!(skb_iif)) == 0;
        watch::followed(&Sighting {
            ends: &ends,
            entry,
            netns,
            place,
            point,
            is_made_here,
        })?
    } else {
        filter::followed(&ends, entry, place & namespace::WATCHED != 0, point)?
    };
    let [request_in, reply_in] = &mut followed.flow.received_in;
    let received_in = if followed.is_reply {
        reply_in
    } else {
        request_in
    };
    match like {
        point::RECEIVE => *received_in = netns,
        point::TRANSMIT => *received_in = 0,
        _ if netns == 0 => {
            netns = *received_in;
            place = copied(NAMESPACES.get_ptr(netns))
                .or_else(|| give_up(reason::NO_NAMESPACE, point))?;
        }
        _ => {}
    }
    if !watch::takes(&ends) && !is_telling(&ends, &followed, like, place, entry) {
        return give_up(reason::BULK_OF_TCP, point);
    }
    if !is_in_the_sample(&ends, &followed) {
        count(counter::SKIPPED);
        return give_up(reason::OUTSIDE_THE_SAMPLE, point);
    }

    recent::add(skb);
    let Some(mut slot) = EVENTS.reserve::<Event>(0) else {
        count(counter::LOST);
        return give_up(reason::RING_FULL, point);
    };
    // SAFETY: any bytes are a valid `Event`. User space reads only the parts that are set below.
    let event = unsafe { slot.assume_init_mut() };
    // SAFETY: the helper has no preconditions.
    event.time_ns = unsafe { bpf_ktime_get_ns() };
    (event.point, event.netns) = (point, netns);
    event.is_reply = followed.is_reply.into();
    event.is_dns = followed.is_dns.into();
    event.is_under_way = followed.is_under_way.into();
    event.inner_offset = ends.inner_offset;
    event.device = skb.device();
    event.input_device = skb.0.read(layout!(skb_iif));
    event.route_device = skb.route_device();
    event.mark = skb.0.read(layout!(skb_mark));
    entry.copy_to(&mut event.conntrack);
    let captured = end.0.wrapping_sub(start.0).min(HEADERS_LEN as u64) as usize;
    event.captured = captured as u16;
    start.copy_to(&mut event.headers[..captured]);
    describe(event);
    slot.submit(0);
    Some(())
}

#[inline(never)]
fn start_if_opened_here(skb: Skb, ends: &Ends, point: u8) {
    if ends.is_a_syn() && ends.inner_offset == 0 && skb.0.read::<u32>(layout!(skb_iif)) == 0 {
        filter::start_onward(ends, point);
    }
}

/// The receive tracepoint fires before the kernel has marked the network header.
#[inline(always)]
fn past_the_tags(skb: Skb) -> Address {
    let data = skb.data();
    if !is_vlan(skb) {
        return data;
    }
    let has_second_tag = u16::from_be(data.read(2)) == 0x8100;
    data.plus(VLAN_TAG_LEN * (1 + u32::from(has_second_tag)))
}

/// Says nothing of a packet that cannot be a followed one, or that is not on this node.
#[inline(never)]
fn explain_unread(skb: Skb, reading: Reading, ends: &Ends, point: u8, netns: u32) -> Option<()> {
    let reason = match reading {
        Reading::NoIpHeader => reason::NO_IP_HEADER,
        Reading::LaterFragment => reason::LATER_FRAGMENT,
        Reading::UnknownProtocol if ends.inner_offset != 0 => reason::UNKNOWN_IN_TUNNEL,
        Reading::OutOfReach => reason::OUT_OF_REACH,
        Reading::TooManyExtensionHeaders => reason::TOO_MANY_EXTENSION_HEADERS,
        Reading::TooManyLayers => reason::TOO_MANY_LAYERS,
        Reading::Whole | Reading::Foreign | Reading::UnknownProtocol => return None,
    };
    // Other frames, such as spanning tree's, can start as an IP header does.
    if !is_ip(skb) && !is_vlan(skb) {
        return None;
    }
    NAMESPACES.get_ptr(if netns != 0 { netns } else { netns_of(skb) })?;
    give_up(reason, point)
}

/// It may have been a followed packet, so user space must not take silence for proof.
#[inline(always)]
fn count_unread_drop(skb: Skb) -> Option<()> {
    copied(NAMESPACES.get_ptr(skb.netns_of_device()))?;
    count(counter::UNREAD)
}

#[inline(always)]
fn netns_of(skb: Skb) -> u32 {
    match skb.netns_of_device() {
        0 => skb.netns_of_owner(),
        netns => netns,
    }
}

/// Decides by what every packet of an exchange shares, so that it is kept or skipped whole.
#[inline(always)]
fn is_in_the_sample(ends: &Ends, followed: &Followed) -> bool {
    let (flow, halvings) = (&followed.flow, SAMPLING.get(0).copied().unwrap_or(0));
    let is_spared = flow.flags & (Flow::NEEDS_NO_PORT | Flow::OF_A_CROWD) == Flow::NEEDS_NO_PORT;
    let halvings = if is_spared {
        halvings.saturating_sub(SPARED_HALVINGS)
    } else {
        halvings
    };
    if halvings == 0 || flow.flags & Flow::PROBE != 0 {
        return true;
    }
    if !followed.is_dns || ends.source.protocol != UDP {
        return is_sampled(flow.ticket as u16, halvings);
    }
    // With no id to go by, a reply must not go missing from a query that was kept.
    ends.first_word
        .map_or(followed.is_reply, |id| is_sampled(id, halvings))
}

/// The bulk of a TCP connection says nothing about the path, and would flood the ring.
#[inline(always)]
fn is_telling(ends: &Ends, followed: &Followed, point: u8, place: u32, entry: Entry) -> bool {
    let flags = followed.flow.flags;
    let escaped_conntrack = point == point::TRANSMIT
        && place & namespace::NODE != 0
        && flags & Flow::TRANSLATED != 0
        && ends.inner_offset == 0
        && entry.info() == 0;
    ends.source.protocol != TCP
        || ends.is_quoted
        || ends.tcp_flags & SYN_OR_RST != 0
        || flags & Flow::PROBE != 0
        || point == point::DROP
        || escaped_conntrack
}
