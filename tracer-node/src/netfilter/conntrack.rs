//! Reads conntrack's counters, and its entries for UDP Services.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tracer_model::net::{Family, address_from};
use tracer_model::netfilter::{Conntrack, Pin};

use super::presence::has_conntrack;
use super::wire::{ANY_FAMILY, Attributes, Writer, connect};
use crate::platform::Message;

// From `linux/netfilter/nfnetlink_conntrack.h`.
const GET_ENTRIES: u16 = 0x101;
const GET_CPU_COUNTERS: u16 = 0x104;
const GET_TOTALS: u16 = 0x105;
const TOTAL_ENTRIES: u16 = 1;
const TOTAL_MAX: u16 = 2;
const COUNTER_INSERT_FAILED: u16 = 9;
const COUNTER_DROP: u16 = 10;
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const FILTER: u16 = 25;
const FILTER_ORIGINAL: u16 = 1;
const FILTER_BY_DESTINATION: u32 = 1 << 1;
const FILTER_BY_PROTOCOL: u32 = 1 << 3;
const ADDRESSES: u16 = 1;
const TRANSPORT: u16 = 2;
const PROTOCOL: u16 = 1;
const UDP: u8 = libc::IPPROTO_UDP as u8;

/// The attributes of one end of a tuple.
struct End {
    ipv4: u16,
    ipv6: u16,
    port: u16,
}

const SOURCE: End = End {
    ipv4: 1,
    ipv6: 3,
    port: 2,
};
const DESTINATION: End = End {
    ipv4: 2,
    ipv6: 4,
    port: 3,
};

/// Lists only the UDP flows to `services`. `None` if the kernel has no conntrack now.
pub fn read_conntrack(services: &[IpAddr]) -> io::Result<Option<Conntrack>> {
    if !has_conntrack() {
        return Ok(None);
    }
    let connection = connect()?;
    let everything = Writer::default().into_message(ANY_FAMILY);
    let totals = connection.request(GET_TOTALS, &everything)?;
    let per_cpu = connection.dump(GET_CPU_COUNTERS, &everything)?;
    let sum = |messages: &[Message], kind| {
        let numbers = messages
            .iter()
            .filter_map(|message| Attributes::of_message(&message.payload).number(kind));
        numbers.map(u64::from).sum()
    };
    let wanted: HashSet<_> = services.iter().copied().collect();
    let mut udp = Vec::new();
    for family in [Family::Ip, Family::Ip6] {
        let mut addresses = wanted
            .iter()
            .filter(|address| Family::of(**address) == family);
        let only = match (addresses.next(), addresses.next()) {
            (None, _) => continue,
            // Some kernels get the comparison of IPv6 addresses backwards.
            (Some(IpAddr::V4(only)), None) => Some(*only),
            _ => None,
        };
        let entries =
            connection.dump(GET_ENTRIES, &only_udp_to(only).into_message(family as u8))?;
        let pins = entries.iter().filter_map(|entry| udp_pin(&entry.payload));
        udp.extend(pins.filter(|pin| wanted.contains(&pin.service.ip())));
    }
    Ok(Some(Conntrack {
        count: sum(&totals, TOTAL_ENTRIES),
        max: sum(&totals, TOTAL_MAX),
        insert_failed: sum(&per_cpu, COUNTER_INSERT_FAILED),
        dropped: sum(&per_cpu, COUNTER_DROP),
        udp,
    }))
}

/// Spares copying every other entry. Kernels that predate filters ignore it.
fn only_udp_to(address: Option<Ipv4Addr>) -> Writer {
    let mut tuple = Writer::default().nested(TRANSPORT, Writer::default().bytes(PROTOCOL, &[UDP]));
    let mut fields = FILTER_BY_PROTOCOL;
    if let Some(address) = address {
        tuple = tuple.nested(
            ADDRESSES,
            Writer::default().bytes(DESTINATION.ipv4, &address.octets()),
        );
        fields |= FILTER_BY_DESTINATION;
    }
    let filter = Writer::default().bytes(FILTER_ORIGINAL, &fields.to_ne_bytes());
    Writer::default()
        .nested(ORIGINAL, tuple)
        .nested(FILTER, filter)
}

pub(super) fn udp_pin(payload: &[u8]) -> Option<Pin> {
    let entry = Attributes::of_message(payload);
    let end = |direction, end: End| {
        let tuple = entry.nested(direction);
        let (addresses, transport) = (tuple.nested(ADDRESSES), tuple.nested(TRANSPORT));
        let address = address_from(addresses.bytes(end.ipv4).or(addresses.bytes(end.ipv6))?)?;
        let port = transport.number(end.port)? as u16;
        (transport.bytes(PROTOCOL)? == [UDP]).then_some(SocketAddr::new(address, port))
    };
    Some(Pin {
        client: end(ORIGINAL, SOURCE)?,
        service: end(ORIGINAL, DESTINATION)?,
        backend: end(REPLY, SOURCE)?,
    })
}
