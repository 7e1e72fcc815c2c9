//! What a rule asks of a packet, whichever backend holds it.

use std::net::IpAddr;

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};

use super::ipset::PacketEnd;
use crate::net::address_from;
use crate::text::{InterfaceName, InterfacePrefix, Redact, SetName, Term, unchanged};

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Condition {
    /// The field fits one of the patterns.
    Is(Field, Vec<Pattern>),
    /// The fields, joined, are a key of the table's set of this name.
    InSet(Vec<Field>, SetName),
    /// The namespace's ipset of this name holds it, by these ends for the parts of its key.
    InIpset(Vec<PacketEnd>, SetName),
    /// Its connection's destination was translated.
    Translated,
    /// It is passing from one port of a bridge to another.
    Bridged,
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// Depends on something that a capture lacks: chance, or a rate.
    Unknown,
}

impl Condition {
    pub fn is(field: Field, pattern: Pattern) -> Self {
        Self::Is(field, vec![pattern])
    }

    pub fn negated_if(self, negated: bool) -> Self {
        match self {
            Self::Unknown => self,
            Self::Not(inner) if negated => *inner,
            _ if negated => Self::Not(Box::new(self)),
            _ => self,
        }
    }

    /// The condition without its negation, and whether it had one.
    pub fn positive(&self) -> (&Self, bool) {
        match self {
            Self::Not(inner) => (inner, true),
            _ => (self, false),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum Field {
    /// 4 or 6.
    IpVersion,
    Source,
    Destination,
    /// One of [`ADDRESS_TYPES`].
    SourceType,
    DestinationType,
    Protocol,
    SourcePort,
    DestinationPort,
    TcpFlags,
    Length,
    Input,
    Output,
    /// The bridge port, where `Input` is the bridge.
    BridgeInput,
    BridgeOutput,
    Mark,
    /// One of [`STATES`].
    State,
    Unknown,
}

/// Conntrack states by their bits in nftables and in the `state` match.
pub const STATES: [(u32, &str); 5] = [
    (1, "invalid"),
    (2, "established"),
    (4, "related"),
    (8, "new"),
    (64, "untracked"),
];

/// Route types, in the kernel's order.
pub const ADDRESS_TYPES: [&str; 9] = [
    "unspec",
    "unicast",
    "local",
    "broadcast",
    "anycast",
    "multicast",
    "blackhole",
    "unreachable",
    "prohibit",
];

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Pattern {
    Network(IpNet),
    /// First and last.
    Addresses(IpAddr, IpAddr),
    /// An address under a mask that is no prefix.
    Masked {
        address: IpAddr,
        #[redact(unchanged)]
        mask: IpAddr,
    },
    Number(u32),
    /// First and last.
    Numbers(u32, u32),
    Bits {
        mask: u32,
        value: u32,
    },
    /// One of [`STATES`] or [`ADDRESS_TYPES`].
    Keyword(Term),
    Name(InterfaceName),
    NamePrefix(InterfacePrefix),
    Unknown,
}

impl Pattern {
    pub fn numbers(first: u32, last: u32) -> Self {
        if first == last {
            Self::Number(first)
        } else {
            Self::Numbers(first, last)
        }
    }

    pub fn masked(address: &[u8], mask: &[u8]) -> Self {
        let (Some(address), Some(mask)) = (address_from(address), address_from(mask)) else {
            return Self::Unknown;
        };
        match IpNet::with_netmask(address, mask) {
            Ok(network) if network.network() == address => Self::Network(network),
            _ => Self::Masked { address, mask },
        }
    }

    pub fn addresses(first: IpAddr, last: IpAddr) -> Self {
        let range = Self::Addresses(first, last);
        match range.networks()[..] {
            [network] => Self::Network(network),
            _ => range,
        }
    }

    pub fn networks(&self) -> Vec<IpNet> {
        match *self {
            Self::Network(network) => vec![network],
            Self::Addresses(IpAddr::V4(first), IpAddr::V4(last)) => {
                IpSubnets::from(Ipv4Subnets::new(first, last, 0)).collect()
            }
            Self::Addresses(IpAddr::V6(first), IpAddr::V6(last)) => {
                IpSubnets::from(Ipv6Subnets::new(first, last, 0)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The conntrack states whose bit is `wanted`.
    pub fn states(wanted: impl Fn(u32) -> bool) -> Vec<Self> {
        let states = STATES.iter().filter(|(bit, _)| wanted(*bit));
        states
            .map(|(_, name)| Self::Keyword((*name).into()))
            .collect()
    }

    pub fn fits_name(&self, name: &str) -> bool {
        match self {
            Self::Name(own) => own == name,
            Self::NamePrefix(prefix) => name.starts_with(prefix.as_str()),
            _ => self.is_keyword(name),
        }
    }

    pub fn is_keyword(&self, wanted: &str) -> bool {
        matches!(self, Self::Keyword(word) if word == wanted)
    }
}
