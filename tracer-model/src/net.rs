//! Networking vocabulary that every layer shares.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{Phrase, Redact, Text, text};

pub const DNS_PORT: u16 = 53;
/// A probe starts with the last of these as its hop limit, which no system has by default. A monitor
/// on any node can tell it by that, and no route goes by it.
pub const MARKED_HOPS: std::ops::RangeInclusive<u8> = 70..=80;

/// Implements `Display` and `Phrase` with the value's JSON name, so that text and JSON cannot disagree.
#[macro_export]
macro_rules! display_as_serialized {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, formatter)
            }
        }

        impl $crate::text::Phrase for $name {
            fn add_to(&self, text: &mut $crate::text::Text) {
                text.push($crate::text::Kind::Term, self);
            }
        }
    )+};
}
pub use display_as_serialized;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Redact,
)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Udp,
    Tcp,
    Sctp,
    /// ICMP or ICMPv6, by the family of the addresses.
    Icmp,
}

impl Protocol {
    pub fn from_number(number: u8) -> Option<Self> {
        match i32::from(number) {
            libc::IPPROTO_UDP => Some(Self::Udp),
            libc::IPPROTO_TCP => Some(Self::Tcp),
            libc::IPPROTO_SCTP => Some(Self::Sctp),
            libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => Some(Self::Icmp),
            _ => None,
        }
    }

    pub fn number(self, address: IpAddr) -> u8 {
        let number = match self {
            Self::Udp => libc::IPPROTO_UDP,
            Self::Tcp => libc::IPPROTO_TCP,
            Self::Sctp => libc::IPPROTO_SCTP,
            Self::Icmp if address.is_ipv4() => libc::IPPROTO_ICMP,
            Self::Icmp => libc::IPPROTO_ICMPV6,
        };
        number as u8
    }
}

/// A netfilter hook, in the order in which a packet can meet them.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Redact,
)]
#[serde(rename_all = "lowercase")]
pub enum Hook {
    Ingress,
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
    Egress,
}

impl Hook {
    pub fn from_number(family: Family, number: u32) -> Option<Self> {
        match (family, number) {
            (Family::Arp, _) => None,
            (Family::Netdev, 0) | (Family::Inet, 5) => Some(Self::Ingress),
            (Family::Netdev, 1) => Some(Self::Egress),
            (_, 0) => Some(Self::Prerouting),
            (_, 1) => Some(Self::Input),
            (_, 2) => Some(Self::Forward),
            (_, 3) => Some(Self::Output),
            (_, 4) => Some(Self::Postrouting),
            _ => None,
        }
    }
}

/// A netfilter family, named as `nft` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Redact)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Inet = 1,
    Ip = 2,
    Arp = 3,
    Netdev = 5,
    Bridge = 7,
    Ip6 = 10,
}

impl Family {
    pub fn from_number(number: u8) -> Option<Self> {
        [
            Self::Inet,
            Self::Ip,
            Self::Arp,
            Self::Netdev,
            Self::Bridge,
            Self::Ip6,
        ]
        .into_iter()
        .find(|family| *family as u8 == number)
    }

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::Ip
        } else {
            Self::Ip6
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Redact)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Request,
    Reply,
}

display_as_serialized!(Protocol, Hook, Family, Direction);

/// The two ends of a packet. An ICMP echo's identifier stands as the client's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Redact)]
pub struct Tuple {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl fmt::Display for Tuple {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Text::from(self).fmt(formatter)
    }
}

impl Phrase for Tuple {
    fn add_to(&self, text: &mut Text) {
        text!("{} → {}", self.source, self.destination).add_to(text);
    }
}

/// Reads a 4-byte or 16-byte address in network order.
pub fn address_from(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

pub fn ip_header_len(address: IpAddr) -> u32 {
    (if address.is_ipv4() {
        network_types::ip::Ipv4Hdr::LEN
    } else {
        network_types::ip::Ipv6Hdr::LEN
    }) as u32
}

/// The Internet has no route back to it.
pub fn is_private(address: IpAddr) -> bool {
    match address {
        // With the range that carriers share, which some clusters use for pods.
        IpAddr::V4(address) => {
            address.is_private() || matches!(address.octets(), [100, 64..128, ..])
        }
        IpAddr::V6(address) => address.is_unique_local(),
    }
}

pub fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

impl Tuple {
    pub fn reversed(self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
        }
    }
}
