//! The path that every probe shares: place the packet, filter it, and report it.

use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use tracer_common::event::{Event, HEADERS_LEN, point};
use tracer_common::filter::{Flow, namespace};

use crate::conntrack::Entry;
use crate::filter::{self, Followed};
use crate::headers::{Ends, TCP};
use crate::kernel::{Skb, layout};
use crate::maps::{EVENTS, LOST, NAMESPACES, copied};

const SYN_OR_RST: u8 = 0x06;

/// Reports `skb` at `point` if it is followed. `netns` is zero where only the packet can say.
/// `describe` adds what this probe alone knows.
#[inline(always)]
pub fn observe(skb: Skb, point: u8, netns: u32, describe: impl FnOnce(&mut Event)) -> Option<()> {
    let (network_header, end) = skb.linear_part();
    // The receive tracepoint fires before the kernel has marked the network header.
    let start = if point == point::RECEIVE {
        skb.data()
    } else {
        network_header
    };
    let mut ends = Ends::EMPTY;
    if !ends.read(start, end) {
        return None;
    }

    let mut netns = if netns != 0 { netns } else { netns_of(skb) };
    let mut place = if netns != 0 {
        copied(NAMESPACES.get_ptr(netns))?
    } else {
        0
    };
    let entry = Entry::of(skb);
    let followed = filter::followed(&ends, entry, place & namespace::WATCHED != 0)?;
    let [request_in, reply_in] = &mut followed.flow.received_in;
    let received_in = if followed.is_reply {
        reply_in
    } else {
        request_in
    };
    match point {
        point::RECEIVE => *received_in = netns,
        point::TRANSMIT => *received_in = 0,
        _ if netns == 0 => {
            netns = *received_in;
            place = copied(NAMESPACES.get_ptr(netns))?;
        }
        _ => {}
    }
    if !is_telling(&ends, &followed, point, place, entry) {
        return None;
    }

    let Some(mut slot) = EVENTS.reserve::<Event>(0) else {
        // SAFETY: the pointer is to this CPU's own map value.
        unsafe { *LOST.get_ptr_mut(0)? += 1 };
        return None;
    };
    // SAFETY: any bytes are a valid `Event`. User space reads only the parts that are set below.
    let event = unsafe { slot.assume_init_mut() };
    // SAFETY: the helper has no preconditions.
    event.time_ns = unsafe { bpf_ktime_get_ns() };
    (event.point, event.netns) = (point, netns);
    event.is_reply = followed.is_reply.into();
    event.is_dns = (followed.flow.flags & Flow::DNS) as u8;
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

#[inline(always)]
fn netns_of(skb: Skb) -> u32 {
    match skb.netns_of_device() {
        0 => skb.netns_of_owner(),
        netns => netns,
    }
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
        || flags & Flow::EVERY_SEGMENT != 0
        || point == point::DROP
        || escaped_conntrack
}
