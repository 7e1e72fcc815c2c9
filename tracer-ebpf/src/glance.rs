//! The first look at a packet, which every packet on the node pays for.
//!
//! It only turns away plain TCP and UDP with no port or flag of interest; the rest get the full reading.
//! Where the kernel lets it cast, it calls no helper. Elsewhere it calls one, and a second for a
//! packet that conntrack knows.

use tracer_common::filter::port;
use tracer_common::layout::ABSENT;

use crate::conntrack::Entry;
use crate::headers::{SYN_OR_RST, TCP, UDP};
use crate::kernel::{Address, Fields, layout};
use crate::maps::{flags_at, follows_handshakes};

/// An IPv4 header with no options, and any IPv6 one.
const PLAIN_IPV4: u8 = 0x45;
const IPV6: u8 = 6;

/// For a packet that has just come in: it has no conntrack entry, and no header is marked yet.
#[inline(always)]
pub fn may_matter_on_arrival(skb: impl Fields) -> bool {
    is_vlan(skb) || has_a_port_of_interest(Address(skb.field(layout!(skb_data))))
}

#[inline(always)]
pub fn may_matter(skb: impl Fields) -> bool {
    let head = Address(skb.field(layout!(skb_head)));
    let start = head.plus(skb.field::<u16>(layout!(skb_network_header)).into());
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
        None => ip.with_copy::<7, _>(|header| is_a_header_of_interest(header)),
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
    let may_matter_anyway = match protocol {
        UDP => false,
        TCP => follows_handshakes() && ip.field::<u8>(AT + 13) & SYN_OR_RST != 0,
        _ => true,
    };
    let ports: u32 = ip.field(AT);
    may_matter_anyway || is_of_interest(protocol, ports as u16, (ports >> 16) as u16)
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
    (source | destination) & either_end != 0 || is_tunnel
}
