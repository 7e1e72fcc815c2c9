//! Decides whether a packet belongs to a followed flow, and learns new flows.

use aya_log_ebpf::debug;
use tracer_common::event::Conntrack;
use tracer_common::filter::{Endpoint, Flow, port};

use crate::conntrack::Entry;
use crate::headers::{Ends, TCP, UDP};
use crate::maps::{FLOWS, PORTS, TARGETS, copied, port_flags};

pub struct Followed {
    pub flow: &'static mut Flow,
    pub is_reply: bool,
}

/// `may_start` says whether a request to a target starts a flow here.
#[inline(always)]
pub fn followed(ends: &Ends, entry: Entry, may_start: bool) -> Option<Followed> {
    if ends.inner_offset == 0 && !ends.is_quoted {
        learn_from_nat(entry, may_start);
    }
    if may_start && !ends.is_quoted {
        start_if_target(&ends.source, &ends.destination);
    }
    // An error about a request travels as a reply.
    match flow_of(&ends.source) {
        Some(flow) => Some(Followed {
            flow,
            is_reply: ends.is_quoted,
        }),
        None => flow_of(&ends.destination).map(|flow| Followed {
            flow,
            is_reply: !ends.is_quoted,
        }),
    }
}

/// After NAT the headers no longer name the client or the target, but conntrack still does.
#[inline(never)]
fn learn_from_nat(entry: Entry, may_start: bool) {
    let status = entry.status();
    if status & (Conntrack::SOURCE_NAT | Conntrack::DESTINATION_NAT) == 0 {
        return;
    }
    let (mut client, mut other) = (Ends::EMPTY.source, Ends::EMPTY.source);
    entry.original().read_source(&mut client);
    if may_start {
        entry.original().read_destination(&mut other);
        start_if_target(&client, &other);
    }
    let Some(flow) = flow_of(&client) else { return };
    flow.flags |= Flow::TRANSLATED;
    if status & Conntrack::SOURCE_NAT != 0 {
        entry.reply().read_destination(&mut other);
        // An echo's identifier is filed as the source's port in both of its tuples.
        if other.protocol != TCP && other.protocol != UDP {
            let mut replier = other;
            entry.reply().read_source(&mut replier);
            other.port = replier.port;
        }
        follow(&other, flow.flags);
    }
}

#[inline(never)]
fn start_if_target(client: &Endpoint, server: &Endpoint) {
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
        follow(client, flags);
    }
}

#[inline(never)]
fn follow(client: &Endpoint, flags: u32) {
    if flow_of(client).is_some() {
        return;
    }
    if let Some(port_flags) = PORTS.get_ptr_mut(client.port.into()) {
        // SAFETY: the pointer is to a map value. Racing writers all set the same bit.
        unsafe { *port_flags |= port::CLIENT };
    }
    let stored = FLOWS
        .insert(
            client,
            Flow {
                flags,
                received_in: [0; 2],
            },
            0,
        )
        .is_ok();
    debug!(
        &(),
        "following client port {}: stored {}",
        client.port,
        u8::from(stored)
    );
}

#[inline(always)]
fn flow_of(client: &Endpoint) -> Option<&'static mut Flow> {
    if port_flags(client.port) & port::CLIENT == 0 {
        return None;
    }
    // SAFETY: a map value stays valid until the program returns, and its fields are only hints.
    FLOWS.get_ptr_mut(client).map(|flow| unsafe { &mut *flow })
}
