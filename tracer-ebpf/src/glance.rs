//! The first look at a packet, which every packet on the node pays for.
//!
//! It only turns away plain TCP and UDP of no interest; the rest get the full reading. Where the
//! kernel lets it cast, it calls no helper. Elsewhere it calls one, and a second for a packet that
//! conntrack knows. A watch of everything adds one look-up for a datagram.

use tracer_common::filter::port;
use tracer_common::layout::ABSENT;

use crate::conntrack::Entry;
use crate::headers::{IPV4_IN_IP, SYN_OR_RST, TCP, TUNNEL_OVERHEAD, UDP};
use crate::kernel::{Address, Fields, layout};
use crate::maps::flags_at;
use crate::watch::{self, datagrams, segments};

/// An IPv4 header with no options, and any IPv6 one.
const PLAIN_IPV4: u8 = 0x45;
const IPV6: u8 = 6;

enum Look {
    Matters(bool),
    /// It is a tunnel's, with the inner IP header at this offset.
    Inside(u32),
}

/// For a packet that has just come in: it has no conntrack entry, and no header is marked yet.
#[inline(always)]
pub fn may_matter_on_arrival(skb: impl Fields) -> bool {
    is_vlan(skb) || is_of_interest(Address(skb.field(layout!(skb_data))), false)
}

#[inline(always)]
pub fn may_matter_on_leaving(skb: impl Fields) -> bool {
    let has_escaped_conntrack = watch::expects_conntrack()
        && skb.field::<u64>(layout!(skb_nfct)) == 0
        && skb.field::<u32>(layout!(skb_iif)) != 0;
    is_of_interest(network_header(skb), has_escaped_conntrack) || had_a_port_of_interest(skb)
}

#[inline(always)]
pub fn may_matter(skb: impl Fields) -> bool {
    is_of_interest(network_header(skb), false) || had_a_port_of_interest(skb)
}

#[inline(always)]
pub fn is_ip(skb: impl Fields) -> bool {
    matches!(u16::from_be(skb.field(layout!(skb_protocol))), 0x0800 | 0x86dd)
}

/// The tag is still in the packet where the device does not strip it.
#[inline(always)]
pub fn is_vlan(skb: impl Fields) -> bool {
    matches!(u16::from_be(skb.field(layout!(skb_protocol))), 0x8100 | 0x88a8)
}

#[inline(always)]
fn network_header(skb: impl Fields) -> Address {
    let head = Address(skb.field(layout!(skb_head)));
    head.plus(skb.field::<u16>(layout!(skb_network_header)).into())
}

/// Only a watch of everything looks inside a tunnel here, as that takes longer to verify.
#[inline(always)]
fn is_of_interest(ip: Address, takes_any_segment: bool) -> bool {
    match look_at(ip, takes_any_segment) {
        Look::Matters(matters) => matters,
        Look::Inside(offset) => {
            !watch::is_on() || !matches!(look_at(ip.plus(offset), false), Look::Matters(false))
        }
    }
}

#[inline(always)]
fn look_at(ip: Address, takes_any_segment: bool) -> Look {
    match ip.cast() {
        Some(header) => look_at_the_header(header, takes_any_segment),
        None => ip.with_copy::<7, _>(|header| look_at_the_header(header, takes_any_segment)),
    }
}

#[inline(always)]
fn look_at_the_header(ip: impl Fields, takes_any_segment: bool) -> Look {
    match ip.field::<u8>(0) {
        PLAIN_IPV4 => look_at_the_transport::<20>(ip, ip.field(9), takes_any_segment),
        first if first >> 4 == IPV6 => look_at_the_transport::<40>(ip, ip.field(6), takes_any_segment),
        first => Look::Matters(first >> 4 == 4),
    }
}

#[inline(always)]
fn look_at_the_transport<const AT: u32>(ip: impl Fields, protocol: u8, takes_any_segment: bool) -> Look {
    match protocol {
        TCP | UDP => {}
        IPV4_IN_IP => return Look::Inside(AT),
        _ => return Look::Matters(true),
    }
    let ports: u32 = ip.field(AT);
    let (source, destination) = (flags_at(ports as u16), flags_at((ports >> 16) as u16));
    // Most packets pass this by.
    if source | destination != 0 {
        if (source | destination) & (port::TARGET | port::client(protocol)) != 0 {
            return Look::Matters(true);
        }
        if protocol == UDP && destination & port::VXLAN != 0 {
            return Look::Inside(AT + TUNNEL_OVERHEAD);
        }
        if protocol == UDP && destination & port::GENEVE != 0 {
            return Look::Inside(AT + TUNNEL_OVERHEAD + u32::from(ip.field::<u8>(AT + 8) & 0x3f) * 4);
        }
    }
    Look::Matters(match protocol {
        _ if !watch::is_on() => false,
        TCP => {
            ip.field::<u8>(AT + 13) & SYN_OR_RST != 0
                || segments::is_marked(ip.field(AT + 4))
                || takes_any_segment
        }
        _ => watch::has_datagrams() && !datagrams::is_settled(ends_of::<AT>(ip, ports)),
    })
}

#[inline(always)]
fn ends_of<const AT: u32>(ip: impl Fields, ports: u32) -> [u64; 2] {
    let address = |v4_at, v6_at| match AT {
        20 => [ip.field::<u32>(v4_at).into(), 0],
        _ => [ip.field(v6_at), ip.field(v6_at + 8)],
    };
    [
        datagrams::hash(address(12, 8), ports as u16),
        datagrams::hash(address(16, 24), (ports >> 16) as u16),
    ]
}

/// NAT can change both ports before the first program sees a packet.
#[inline(always)]
fn had_a_port_of_interest(skb: impl Fields) -> bool {
    layout!(ct_status) != ABSENT && Entry(skb.field(layout!(skb_nfct))).had_ports(has_a_port_of_interest)
}

/// The ports are in network order.
#[inline(always)]
fn has_a_port_of_interest(protocol: u8, source: u16, destination: u16) -> bool {
    let (source, destination) = (flags_at(source), flags_at(destination));
    if source | destination == 0 {
        return false;
    }
    let is_tunnel = protocol == UDP && destination & (port::VXLAN | port::GENEVE) != 0;
    (source | destination) & (port::TARGET | port::client(protocol)) != 0 || (is_tunnel && !watch::is_on())
}
