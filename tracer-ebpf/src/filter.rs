//! Decides whether a packet belongs to a followed flow, and learns new flows.
//!
//! The table of flows forgets its oldest. That loses nothing, because a flow is learnt again from
//! its next packet: from the target's address in it, or from its conntrack entry.

use aya_log_ebpf::debug;
use tracer_common::event::Conntrack;
use tracer_common::filter::{Endpoint, Flow, counter, port};
use tracer_common::giving_up::reason;

use crate::conntrack::{ANY_NAT, Entry};
use crate::giving_up::give_up;
use crate::headers::{Ends, TCP, UDP};
use crate::maps::{FLOWS, TARGETS, copied, count, flag_port, port_flags};

pub struct Followed {
    pub flow: &'static mut Flow,
    pub is_reply: bool,
    pub is_dns: bool,
    pub is_under_way: bool,
}

impl Followed {
    #[inline(always)]
    pub fn new(flow: &'static mut Flow, is_reply: bool) -> Self {
        Self {
            is_dns: flow.flags & Flow::DNS != 0,
            flow,
            is_reply,
            is_under_way: false,
        }
    }
}

/// Spares most tunnelled packets and ICMP the hash look-ups.
#[inline(always)]
pub fn may_be_followed(ends: &Ends, entry: Entry) -> bool {
    let flags = port_flags(ends.source.port) | port_flags(ends.destination.port);
    flags & (port::TARGET | port::client(ends.source.protocol)) != 0
        || entry.status() & ANY_NAT != 0
}

/// Unlike [`followed`], it learns nothing.
#[inline(always)]
pub fn is_followed(ends: &Ends) -> bool {
    flow_of(&ends.source).is_some() || flow_of(&ends.destination).is_some()
}

/// `may_start` says whether a packet to or from a target starts a flow here, at `point`.
#[inline(always)]
pub fn followed(ends: &Ends, entry: Entry, may_start: bool, point: u8) -> Option<Followed> {
    if ends.inner_offset == 0 && !ends.is_quoted {
        learn_from_nat(entry, may_start, point);
    }
    let may_start = may_start && !ends.is_quoted;
    if may_start {
        start_if_target(&ends.source, &ends.destination, point);
    }
    // An error about a request travels as a reply.
    if let Some(flow) = flow_of(&ends.source) {
        return Some(Followed::new(flow, ends.is_quoted));
    }
    if may_start {
        start_if_target(&ends.destination, &ends.source, point);
    }
    flow_of(&ends.destination).map(|flow| Followed::new(flow, !ends.is_quoted))
}

/// A proxy's own connection. Nothing says beforehand where that will go.
#[inline(always)]
pub fn start_onward(ends: &Ends, point: u8) {
    follow(&ends.source, Flow::PROBE, ends.source.port.into(), point);
}

/// After NAT the headers no longer name the client or the target, but conntrack still does.
#[inline(never)]
pub fn learn_from_nat(entry: Entry, may_start: bool, point: u8) {
    let status = entry.status();
    if status & ANY_NAT == 0 {
        return;
    }
    let (mut client, mut other) = (Ends::EMPTY.source, Ends::EMPTY.source);
    entry.original().read_source(&mut client);
    entry.original().read_destination(&mut other);
    if may_start {
        start_if_target(&client, &other, point);
    }
    let Some(flow) = flow_of(&client) else { return };
    flow.flags |= Flow::TRANSLATED;
    let backend_port = entry.reply().source_port();
    if backend_port != other.port && flow.flags & Flow::NEEDS_NO_PORT == 0 {
        flow.flags &= !Flow::KEEPS_ITS_PORT;
        flag_client(&client);
    }
    if status & Conntrack::SOURCE_NAT != 0 {
        entry.reply().read_destination(&mut other);
        // An echo's identifier is filed as the source's port in both of its tuples.
        if other.protocol != TCP && other.protocol != UDP {
            other.port = backend_port;
        }
        follow(&other, flow.flags, flow.ticket, point);
    }
}

#[inline(never)]
fn start_if_target(client: &Endpoint, server: &Endpoint, point: u8) {
    if port_flags(server.port) & port::TARGET == 0 {
        return;
    }
    let any_address = Endpoint {
        address: [0; 4],
        version: 0,
        ..*server
    };
    if let Some(flags) = copied(
        TARGETS
            .get_ptr(server)
            .or_else(|| TARGETS.get_ptr(any_address)),
    ) {
        follow(client, flags, client.port.into(), point);
    }
}

#[inline(never)]
pub fn follow(client: &Endpoint, flags: u32, ticket: u32, point: u8) {
    if flags & Flow::KEEPS_ITS_PORT == 0 {
        flag_client(client);
    }
    if flow_of(client).is_some() {
        return;
    }
    let flow = Flow {
        flags,
        ticket,
        received_in: [0; 2],
    };
    if FLOWS.insert(client, flow, 0).is_err() {
        count(counter::LOST);
        give_up::<()>(reason::NO_ROOM_FOR_FLOW, point);
        return;
    }
    debug!(&(), "following client port {}", client.port);
}

#[inline(always)]
fn flag_client(client: &Endpoint) {
    flag_port(client.port, port::client(client.protocol));
}

#[inline(always)]
pub fn flow_of(client: &Endpoint) -> Option<&'static mut Flow> {
    // SAFETY: a map value stays valid until the program returns, and its fields are only hints.
    FLOWS.get_ptr_mut(client).map(|flow| unsafe { &mut *flow })
}
