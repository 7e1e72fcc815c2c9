//! The first look at a packet in a watch of everything. It turns away a flow that is under way,
//! inside a tunnel too: a segment by its flags and its number, and a datagram by one look-up.

use tracer_common::filter::port;

use super::{datagrams, has_datagrams, segments};
use crate::glance::{IPV6, PLAIN_IPV4};
use crate::headers::{IPV4_IN_IP, SYN_OR_RST, TCP, TUNNEL_OVERHEAD, UDP};
use crate::kernel::{Address, Fields};
use crate::maps::flags_at;

/// One of these two, or else the offset of a tunnel's inner IP header. An enum would cost more.
type Look = u32;
const NO: Look = 0;
const YES: Look = 1;

#[inline(always)]
pub fn may_matter(ip: Address, takes_any_segment: bool) -> bool {
    match look_at(ip, takes_any_segment) {
        NO => false,
        YES => true,
        offset => look_at(ip.plus(offset), false) != NO,
    }
}

#[inline(always)]
fn look_at(ip: Address, takes_any_segment: bool) -> Look {
    match ip.cast() {
        Some(header) => look_at_the_header(header, takes_any_segment),
        None => ip.with_copy::<7, _>(
            #[inline(always)]
            |header| look_at_the_header(header, takes_any_segment),
        ),
    }
}

#[inline(always)]
fn look_at_the_header(ip: impl Fields, takes_any_segment: bool) -> Look {
    match ip.field::<u8>(0) {
        PLAIN_IPV4 => look_at_the_transport::<20>(ip, ip.field(9), takes_any_segment),
        first if first >> 4 == IPV6 => {
            look_at_the_transport::<40>(ip, ip.field(6), takes_any_segment)
        }
        first => (first >> 4 == 4).into(),
    }
}

#[inline(always)]
fn look_at_the_transport<const AT: u32>(
    ip: impl Fields,
    protocol: u8,
    takes_any_segment: bool,
) -> Look {
    match protocol {
        TCP => (ip.field::<u8>(AT + 13) & SYN_OR_RST != 0
            || segments::is_marked(ip.field(AT + 4))
            || takes_any_segment)
            .into(),
        UDP => look_at_a_datagram::<AT>(ip),
        IPV4_IN_IP => AT,
        _ => YES,
    }
}

#[inline(always)]
fn look_at_a_datagram<const AT: u32>(ip: impl Fields) -> Look {
    let ports: [u16; 2] = [ip.field(AT), ip.field(AT + 2)];
    let (source, destination) = (flags_at(ports[0]), flags_at(ports[1]));
    if source | destination != 0 {
        if (source | destination) & (port::TARGET | port::client(UDP)) != 0 {
            return YES;
        }
        if destination & port::VXLAN != 0 {
            return AT + TUNNEL_OVERHEAD;
        }
        if destination & port::GENEVE != 0 {
            return AT + TUNNEL_OVERHEAD + u32::from(ip.field::<u8>(AT + 8) & 0x3f) * 4;
        }
    }
    if !has_datagrams() {
        return NO;
    }
    let end = |v4_at, v6_at, port| match AT {
        20 => datagrams::hash([ip.field::<u32>(v4_at).into(), 0], port),
        _ => datagrams::hash([ip.field(v6_at), ip.field(v6_at + 8)], port),
    };
    (!datagrams::is_settled([end(12, 8, ports[0]), end(16, 24, ports[1])])).into()
}
