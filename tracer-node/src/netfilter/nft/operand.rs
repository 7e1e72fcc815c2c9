//! What the expressions that load a register put there.

use tracer_model::net::Family;
use tracer_model::netfilter::Field;

use super::kind::{ICMP_TYPES, ICMPV6_TYPES, Kind};
use super::uapi::{ct, fib, numgen, payload};
use crate::netfilter::piece::{flag_names, name_of};
use crate::netfilter::wire::Attributes;

#[derive(Clone, Debug)]
pub struct Operand {
    /// As `nft` names it.
    pub name: String,
    pub field: Field,
    pub kind: Kind,
    pub len: usize,
    /// The value was then put through `(value & mask) ^ xor`.
    pub bitwise: Option<(Vec<u8>, Vec<u8>)>,
    pub is_swapped: bool,
    /// The header and offset that it came from.
    pub origin: Option<(u32, usize)>,
    /// How many values it takes, if a generator made it.
    pub choices: Option<std::ops::Range<u32>>,
}

/// What a rule's earlier matches have established, which gives header offsets their meaning.
#[derive(Clone, Copy)]
pub struct Context {
    pub ip_version: Option<u32>,
    pub protocol: Option<u32>,
}

impl Operand {
    pub fn new(name: impl Into<String>, field: Field, kind: Kind, len: usize) -> Self {
        Self {
            name: name.into(),
            field,
            kind,
            len,
            bitwise: None,
            is_swapped: false,
            origin: None,
            choices: None,
        }
    }

    pub fn unknown(name: &str) -> Self {
        Self::new(format!("<{name}>"), Field::Unknown, Kind::Raw, 4)
    }

    pub fn of_header(context: Context, base: u32, offset: usize, len: usize) -> Self {
        let fits = |known: &Self| {
            known.len == len || matches!(known.kind, Kind::Address(_)) && len < known.len
        };
        let known = Self::header_field(context, base, offset).filter(fits);
        let operand = known.unwrap_or_else(|| {
            let header = ["ll", "nh", "th"].get(base as usize).unwrap_or(&"ih");
            Self::new(
                format!("@{header},{},{}", offset * 8, len * 8),
                Field::Unknown,
                Kind::Raw,
                len,
            )
        });
        Self {
            len,
            origin: Some((base, offset)),
            ..operand
        }
    }

    /// The field that starts at `offset`.
    pub fn header_field(context: Context, base: u32, offset: usize) -> Option<Self> {
        let (header, (name, field, kind, len)) = match (base, context.ip_version) {
            (payload::LINK, _) if offset == 12 => {
                ("ether", ("type", Field::IpVersion, Kind::EtherType, 2))
            }
            (payload::NETWORK, Some(4)) => (
                "ip",
                match offset {
                    2 => ("length", Field::Unknown, Kind::Number, 2),
                    8 => ("ttl", Field::Unknown, Kind::Number, 1),
                    9 => ("protocol", Field::Protocol, Kind::Protocol, 1),
                    12 => ("saddr", Field::Source, Kind::Address(4), 4),
                    16 => ("daddr", Field::Destination, Kind::Address(4), 4),
                    _ => return None,
                },
            ),
            (payload::NETWORK, Some(6)) => (
                "ip6",
                match offset {
                    6 => ("nexthdr", Field::Protocol, Kind::Protocol, 1),
                    7 => ("hoplimit", Field::Unknown, Kind::Number, 1),
                    8 => ("saddr", Field::Source, Kind::Address(16), 16),
                    24 => ("daddr", Field::Destination, Kind::Address(16), 16),
                    _ => return None,
                },
            ),
            (payload::TRANSPORT, _) => {
                let headers = [
                    (1, "icmp"),
                    (6, "tcp"),
                    (17, "udp"),
                    (58, "icmpv6"),
                    (132, "sctp"),
                ];
                let header = context
                    .protocol
                    .and_then(|number| name_of(number, &headers))
                    .unwrap_or("th");
                (
                    header,
                    match (header, offset) {
                        ("icmp", 0) => ("type", Field::Unknown, Kind::Named(&ICMP_TYPES), 1),
                        ("icmpv6", 0) => ("type", Field::Unknown, Kind::Named(&ICMPV6_TYPES), 1),
                        ("icmp" | "icmpv6", 1) => ("code", Field::Unknown, Kind::Number, 1),
                        ("icmp" | "icmpv6", _) => return None,
                        (_, 0) => ("sport", Field::SourcePort, Kind::Number, 2),
                        (_, 2) => ("dport", Field::DestinationPort, Kind::Number, 2),
                        ("udp", 4) => ("length", Field::Unknown, Kind::Number, 2),
                        ("tcp", 13) => ("flags", Field::TcpFlags, Kind::TcpFlags, 1),
                        _ => return None,
                    },
                )
            }
            _ => return None,
        };
        Some(Self::new(format!("{header} {name}"), field, kind, len))
    }

    pub fn of_meta(family: Family, key: u32) -> Self {
        const PACKET_TYPES: [(u32, &str); 4] = [
            (0, "host"),
            (1, "broadcast"),
            (2, "multicast"),
            (3, "other"),
        ];
        // In a bridge's own chains, the interfaces are its ports.
        let (input, output) = match family {
            Family::Bridge => (Field::BridgeInput, Field::BridgeOutput),
            _ => (Field::Input, Field::Output),
        };
        let (name, field, kind, len) = match key {
            0 => ("meta length", Field::Length, Kind::HostNumber, 4),
            1 => ("meta protocol", Field::IpVersion, Kind::EtherType, 2),
            2 => ("meta priority", Field::Unknown, Kind::HostNumber, 4),
            3 => ("meta mark", Field::Mark, Kind::Mark, 4),
            4 => ("iif", input, Kind::InterfaceIndex, 4),
            5 => ("oif", output, Kind::InterfaceIndex, 4),
            6 => ("iifname", input, Kind::InterfaceName, 16),
            7 => ("oifname", output, Kind::InterfaceName, 16),
            8 => ("meta iiftype", Field::Unknown, Kind::HostNumber, 2),
            10 => ("meta skuid", Field::Unknown, Kind::HostNumber, 4),
            11 => ("meta skgid", Field::Unknown, Kind::HostNumber, 4),
            12 => ("meta nftrace", Field::Unknown, Kind::Number, 1),
            15 => ("meta nfproto", Field::IpVersion, Kind::Family, 1),
            16 => ("meta l4proto", Field::Protocol, Kind::Protocol, 1),
            17 => ("meta ibrname", Field::Unknown, Kind::InterfaceName, 16),
            18 => ("meta obrname", Field::Unknown, Kind::InterfaceName, 16),
            19 => (
                "meta pkttype",
                Field::Unknown,
                Kind::Named(&PACKET_TYPES),
                1,
            ),
            21 => ("iifgroup", Field::Unknown, Kind::HostNumber, 4),
            22 => ("oifgroup", Field::Unknown, Kind::HostNumber, 4),
            23 => ("meta cgroup", Field::Unknown, Kind::HostNumber, 4),
            _ => return Self::unknown("meta"),
        };
        Self::new(name, field, kind, len)
    }

    pub fn of_conntrack(data: Attributes) -> Self {
        const DIRECTIONS: [(u32, &str); 2] = [(0, "original"), (1, "reply")];
        let (name, kind, len) = match data.number(ct::KEY) {
            Some(0) => return Self::new("ct state", Field::State, Kind::State, 4),
            Some(1) => ("direction", Kind::Named(&DIRECTIONS), 1),
            Some(2) => ("status", Kind::Status, 4),
            Some(3) => ("mark", Kind::Mark, 4),
            Some(11) => ("proto-src", Kind::Number, 2),
            Some(12) => ("proto-dst", Kind::Number, 2),
            Some(17) => ("zone", Kind::HostNumber, 2),
            Some(19) => ("ip saddr", Kind::Address(4), 4),
            Some(20) => ("ip daddr", Kind::Address(4), 4),
            Some(21) => ("ip6 saddr", Kind::Address(16), 16),
            Some(22) => ("ip6 daddr", Kind::Address(16), 16),
            _ => return Self::unknown("ct"),
        };
        let name = match data
            .number(ct::DIRECTION)
            .and_then(|number| name_of(number, &DIRECTIONS))
        {
            Some(direction) => format!("ct {direction} {name}"),
            None => format!("ct {name}"),
        };
        Self::new(name, Field::Unknown, kind, len)
    }

    pub fn of_route(data: Attributes) -> Option<Self> {
        const KEYS: [(u32, &str); 5] = [
            (1, "saddr"),
            (2, "daddr"),
            (4, "mark"),
            (8, "iif"),
            (16, "oif"),
        ];
        const ASKS_PRESENCE: u32 = 32;
        let flags = data.number(fib::FLAGS)?;
        let (result, field, kind, len) = match (data.number(fib::RESULT)?, flags) {
            (1, _) if flags & ASKS_PRESENCE != 0 => (
                "oif",
                Field::Unknown,
                Kind::Named(&[(0, "missing"), (1, "exists"), (1 << 24, "exists")]),
                4,
            ),
            (1, _) => ("oif", Field::Unknown, Kind::InterfaceIndex, 4),
            (2, _) => ("oifname", Field::Unknown, Kind::InterfaceName, 16),
            (_, 1) => ("type", Field::SourceType, Kind::AddressType, 4),
            (_, 2) => ("type", Field::DestinationType, Kind::AddressType, 4),
            _ => ("type", Field::Unknown, Kind::AddressType, 4),
        };
        Some(Self::new(
            format!("fib {} {result}", flag_names(flags, &KEYS).join(" . ")),
            field,
            kind,
            len,
        ))
    }

    pub fn of_generator(data: Attributes) -> Option<Self> {
        let (modulus, offset) = (
            data.number(numgen::MODULUS)?,
            data.number(numgen::OFFSET).unwrap_or(0),
        );
        let mode = if data.number(numgen::TYPE)? == 0 {
            "inc"
        } else {
            "random"
        };
        let mut name = format!("numgen {mode} mod {modulus}");
        if offset != 0 {
            name += &format!(" offset {offset}");
        }
        Some(Self {
            choices: Some(offset..offset.checked_add(modulus)?),
            ..Self::new(name, Field::Unknown, Kind::HostNumber, 4)
        })
    }

    /// Its name, with the arithmetic done to it.
    pub fn text(&self) -> String {
        let Some((mask, xor)) = &self.bitwise else {
            return self.name.clone();
        };
        // nft stores `| bits` as `& !bits ^ bits`.
        let pairs = || mask.iter().zip(xor);
        let kept: Vec<_> = pairs().map(|(mask, xor)| mask | xor).collect();
        let set: Vec<_> = pairs().map(|(mask, xor)| !mask & xor).collect();
        let flipped: Vec<_> = pairs().map(|(mask, xor)| mask & xor).collect();
        let mut text = self.name.clone();
        for (operator, bytes, neutral) in [("&", kept, 0xff), ("|", set, 0), ("^", flipped, 0)] {
            if bytes.iter().any(|byte| *byte != neutral) {
                text += &format!(" {operator} {}", self.value_text(&bytes));
            }
        }
        text
    }
}
