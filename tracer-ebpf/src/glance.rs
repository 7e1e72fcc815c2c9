//! The first look at a packet, which every packet on the node pays for.
//!
//! It only turns away plain TCP and UDP with no port of interest; the rest get the full reading.
//! Where the kernel lets it cast, it calls no helper. Elsewhere it calls one, and a second for a
//! packet that conntrack knows. A watch of everything has a glance of its own.

use tracer_common::filter::port;
use tracer_common::layout::ABSENT;

use crate::conntrack::Entry;
use crate::headers::{TCP, UDP};
use crate::kernel::{Address, Fields, layout};
use crate::maps::flags_at;
use crate::watch;

/// An IPv4 header with no options, and any IPv6 one.
pub const PLAIN_IPV4: u8 = 0x45;
pub const IPV6: u8 = 6;

/// For a packet that has just come in: it has no conntrack entry, and no header is marked yet.
#[inline(always)]
pub fn may_matter_on_arrival(skb: impl Fields) -> bool {
    let start = || Address(skb.field(layout!(skb_data)));
    match watch::is_on() {
        true => is_vlan(skb) || watch::glance::may_matter(start(), false),
        false => is_vlan(skb) || has_a_port_of_interest(start()),
    }
}

#[inline(always)]
pub fn may_matter_on_leaving(skb: impl Fields) -> bool {
    glance(skb, || {
        watch::expects_conntrack()
            && skb.field::<u64>(layout!(skb_nfct)) == 0
            && skb.field::<u32>(layout!(skb_iif)) != 0
    })
}

#[inline(always)]
pub fn may_matter(skb: impl Fields) -> bool {
    glance(skb, || false)
}

#[inline(always)]
fn glance(skb: impl Fields, has_escaped_conntrack: impl FnOnce() -> bool) -> bool {
    let head = Address(skb.field(layout!(skb_head)));
    let start = head.plus(skb.field::<u16>(layout!(skb_network_header)).into());
    if watch::is_on() {
        return watch::glance::may_matter(start, has_escaped_conntrack())
            || (!watch::has_datagrams() && had_a_port_of_interest(skb));
    }
    has_a_port_of_interest(start) || had_a_port_of_interest(skb)
}

#[inline(always)]
pub fn is_ip(skb: impl Fields) -> bool {
    matches!(
        u16::from_be(skb.field(layout!(skb_protocol))),
        0x0800 | 0x86dd
    )
}

/// The tag is still in the packet where the device does not strip it.
#[inline(always)]
pub fn is_vlan(skb: impl Fields) -> bool {
    matches!(
        u16::from_be(skb.field(layout!(skb_protocol))),
        0x8100 | 0x88a8
    )
}

#[inline(always)]
fn has_a_port_of_interest(ip: Address) -> bool {
    match ip.cast() {
        Some(header) => is_a_header_of_interest(header),
        None => ip.with_copy::<7, _>(
            #[inline(always)]
            |header| is_a_header_of_interest(header),
        ),
    }
}

#[inline(always)]
fn is_a_header_of_interest(ip: impl Fields) -> bool {
    match ip.field::<u8>(0) {
        PLAIN_IPV4 => is_a_transport_of_interest::<20>(ip, ip.field(9)),
        first if first >> 4 == IPV6 => is_a_transport_of_interest::<40>(ip, ip.field(6)),
        first => first >> 4 == 4,
    }
}

#[inline(always)]
fn is_a_transport_of_interest<const AT: u32>(ip: impl Fields, protocol: u8) -> bool {
    let ports: u32 = ip.field(AT);
    !matches!(protocol, TCP | UDP) || is_of_interest(protocol, ports as u16, (ports >> 16) as u16)
}

/// NAT can change both ports before the first program sees a packet.
#[inline(always)]
fn had_a_port_of_interest(skb: impl Fields) -> bool {
    layout!(ct_status) != ABSENT && Entry(skb.field(layout!(skb_nfct))).had_ports(is_of_interest)
}

/// The ports are in network order.
#[inline(always)]
fn is_of_interest(protocol: u8, source: u16, destination: u16) -> bool {
    let (source, destination) = (flags_at(source), flags_at(destination));
    // Most packets end here.
    if source | destination == 0 {
        return false;
    }
    let either_end = port::TARGET | port::client(protocol);
    let is_tunnel = protocol == UDP && destination & (port::VXLAN | port::GENEVE) != 0;
    (source | destination) & either_end != 0 || (is_tunnel && !watch::is_on())
}
