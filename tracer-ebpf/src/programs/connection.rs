//! What only a TCP socket knows: that its client gave up, that it is waiting in vain, or that a
//! reset has cut it. None of these tracepoints fires for a segment of a connection that works.

use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::filter::{Endpoint, counter, namespace};
use tracer_common::watch::SocketEvent;

use crate::filter::flow_of;
use crate::headers::TCP;
use crate::kernel::{Address, blur, layout, netns_of_socket};
use crate::maps::{EVENTS, NAMESPACES, copied, count};
use crate::watch::parties::Parties;
use crate::watch::{admit, segments};

const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const SYN_RECEIVED: u8 = 3;
const CLOSED: u32 = 7;
const ECONNRESET: u32 = 104;
const AF_INET6: u16 = 10;

#[raw_tracepoint]
fn nt_closed(context: RawTracePointContext) -> i32 {
    let (socket, before) = (Address(context.arg(0)), context.arg::<u32>(1) as u8);
    if context.arg::<u32>(2) == CLOSED && before <= SYN_SENT {
        match (before, socket.read(layout!(socket.error))) {
            (SYN_SENT, 0) => report(socket, SocketEvent::GAVE_UP),
            (ESTABLISHED, ECONNRESET) => report(socket, SocketEvent::RESET),
            _ => None,
        };
    }
    0
}

#[raw_tracepoint]
fn nt_resent(context: RawTracePointContext) -> i32 {
    let socket = Address(context.arg(0));
    // A fast retransmission costs nobody a wait, and a handshake is followed anyway.
    if socket.read::<u8>(layout!(socket.timeouts)) != 0
        && !matches!(socket.read(layout!(socket.state)), SYN_SENT | SYN_RECEIVED)
    {
        report(socket, SocketEvent::RESENT);
    }
    0
}

#[inline(never)]
fn report(socket: Address, kind: u8) -> Option<()> {
    let netns = netns_of_socket(socket);
    let place = copied(NAMESPACES.get_ptr(netns))?;
    let is_the_servers = socket.read::<u32>(layout!(socket.backlog)) != 0;
    let first: u32 = socket.read(layout!(socket.first_unacknowledged));
    let unacknowledged = socket
        .read::<u32>(layout!(socket.next_to_send))
        .wrapping_sub(first);
    // A client that resets its connection is not hurt by that, nor anyone by a lost FIN.
    let is_harmless = match kind {
        SocketEvent::RESET => is_the_servers,
        SocketEvent::RESENT => {
            unacknowledged <= 1 && socket.read::<u8>(layout!(socket.state)) != ESTABLISHED
        }
        _ => false,
    };
    if is_harmless || socket.read::<u16>(layout!(socket.protocol)) != u16::from(TCP) {
        return None;
    }
    let mut ends = [end::<0>(socket), end::<1>(socket)];
    if is_the_servers {
        ends.swap(0, 1);
    }
    blur(&mut ends);
    let [client, server] = ends;
    let parties = Parties::between(client, server);
    let is_wanted = flow_of(&client).is_some()
        || (kind != SocketEvent::GAVE_UP
            && parties.pass_the_filter(&(place & namespace::WATCHED != 0)));
    if !is_wanted {
        return None;
    }
    admit(&parties, netns, true)?;
    if kind == SocketEvent::RESENT {
        segments::mark(first.to_be(), is_the_servers);
    }
    let event = SocketEvent {
        // SAFETY: the helper has no preconditions.
        time_ns: unsafe { bpf_ktime_get_ns() },
        client,
        server,
        netns,
        kind,
        is_the_servers: is_the_servers.into(),
        timeouts: socket.read(layout!(socket.timeouts)),
        reserved: 0,
        unacknowledged,
        held_by_the_peer: socket.read(layout!(socket.held_by_the_peer)),
        segments_received: socket.read(layout!(socket.segments_received)),
        sent_after: socket
            .read::<i32>(layout!(socket.sent_at))
            .wrapping_sub(socket.read(layout!(socket.received_at))),
    };
    match EVENTS.output::<SocketEvent>(&event, 0) {
        Ok(()) => Some(()),
        Err(_) => count(counter::LOST),
    }
}

/// The local end, or the peer's. An IPv6 socket that speaks IPv4 has it in its mapped form.
#[inline(always)]
fn end<const SIDE: usize>(socket: Address) -> Endpoint {
    let ipv6: [u32; 4] = socket.read(layout!(socket.ipv6[SIDE]));
    let is_mapped = ipv6[0] | ipv6[1] == 0 && ipv6[2] == 0xffff_u32.to_be();
    let is_ipv6 = socket.read::<u16>(layout!(socket.family)) == AF_INET6 && !is_mapped;
    Endpoint {
        address: if is_ipv6 {
            ipv6
        } else {
            [socket.read(layout!(socket.ipv4[SIDE])), 0, 0, 0]
        },
        port: u16::from_be(socket.read(layout!(socket.ports[SIDE]))),
        protocol: TCP,
        version: if is_ipv6 { 6 } else { 4 },
    }
}
