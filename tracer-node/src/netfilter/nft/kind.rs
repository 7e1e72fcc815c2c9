//! The types of the values in registers: what their bytes mean, and how `nft` prints them.

use tracer_model::net::address_from;
use tracer_model::netfilter::{ADDRESS_TYPES, Pattern, STATES};

use super::operand::Operand;
use crate::netfilter::piece::{Names, PROTOCOLS, TCP_FLAGS, flag_names, name_of, name_or_number};
use crate::netfilter::wire::big_endian;
use crate::platform::c_string;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// With its full length; a rule may load only a prefix.
    Address(usize),
    InterfaceName,
    InterfaceIndex,
    /// In network order.
    Number,
    HostNumber,
    Mark,
    Protocol,
    Family,
    EtherType,
    TcpFlags,
    State,
    Status,
    AddressType,
    Named(&'static [(u32, &'static str)]),
    Raw,
}

pub const STATUS_DNAT: u32 = 0x20;
const STATUSES: [(u32, &str); 7] = [
    (1, "expected"),
    (2, "seen-reply"),
    (4, "assured"),
    (8, "confirmed"),
    (0x10, "snat"),
    (STATUS_DNAT, "dnat"),
    (0x200, "dying"),
];
const ETHER_TYPES: [(u32, &str); 4] = [
    (0x800, "ip"),
    (0x806, "arp"),
    (0x8100, "8021q"),
    (0x86dd, "ip6"),
];
pub const ICMP_TYPES: [(u32, &str); 8] = [
    (0, "echo-reply"),
    (3, "destination-unreachable"),
    (5, "redirect"),
    (8, "echo-request"),
    (9, "router-advertisement"),
    (10, "router-solicitation"),
    (11, "time-exceeded"),
    (12, "parameter-problem"),
];
pub const ICMPV6_TYPES: [(u32, &str); 12] = [
    (1, "destination-unreachable"),
    (2, "packet-too-big"),
    (3, "time-exceeded"),
    (4, "parameter-problem"),
    (128, "echo-request"),
    (129, "echo-reply"),
    (130, "mld-listener-query"),
    (133, "nd-router-solicit"),
    (134, "nd-router-advert"),
    (135, "nd-neighbor-solicit"),
    (136, "nd-neighbor-advert"),
    (137, "nd-redirect"),
];

impl Kind {
    pub fn flags(self) -> Option<&'static [(u32, &'static str)]> {
        match self {
            Self::TcpFlags => Some(&TCP_FLAGS),
            Self::State => Some(&STATES),
            Self::Status => Some(&STATUSES),
            _ => None,
        }
    }
}

impl Operand {
    pub fn is_in_host_order(&self) -> bool {
        use Kind::{AddressType, HostNumber, InterfaceIndex, Mark, State, Status};
        matches!(
            self.kind,
            HostNumber | InterfaceIndex | Mark | State | Status | AddressType
        ) != self.is_swapped
    }

    pub fn number(&self, bytes: &[u8]) -> Option<u32> {
        if self.is_in_host_order() && cfg!(target_endian = "little") {
            big_endian(&bytes.iter().rev().copied().collect::<Vec<_>>())
        } else {
            big_endian(bytes)
        }
    }

    /// The values from `first` to `last`, taking no account of a mask.
    pub fn pattern(&self, first: &[u8], last: &[u8], names: Names) -> Pattern {
        let name = |name: Option<&str>| name.map(|name| Pattern::Keyword(name.into()));
        let pattern = || match self.kind {
            Kind::Address(len) => {
                let whole = |start: &[u8], fill| address_from(&padded(start, len, fill));
                Some(Pattern::addresses(whole(first, 0)?, whole(last, 0xff)?))
            }
            Kind::InterfaceName => interface_pattern(first, last),
            Kind::Number | Kind::HostNumber | Kind::Mark | Kind::Protocol | Kind::TcpFlags => {
                Some(Pattern::numbers(self.number(first)?, self.number(last)?))
            }
            _ if first != last => None,
            Kind::InterfaceIndex => {
                (names.interface)(self.number(first)?).map(|name| Pattern::Name(name.into()))
            }
            Kind::Family | Kind::EtherType => {
                Some(Pattern::Number(match (self.kind, self.number(first)?) {
                    (Kind::Family, 2) | (Kind::EtherType, 0x800) => 4,
                    (Kind::Family, 10) | (Kind::EtherType, 0x86dd) => 6,
                    // A VLAN tag may be there or not.
                    (Kind::EtherType, 0x8100 | 0x88a8) => return None,
                    _ => 0,
                }))
            }
            Kind::State => name(name_of(self.number(first)?, &STATES)),
            Kind::AddressType => name(ADDRESS_TYPES.get(self.number(first)? as usize).copied()),
            Kind::Status | Kind::Named(_) | Kind::Raw => None,
        };
        pattern().unwrap_or(Pattern::Unknown)
    }

    pub fn range_text(&self, first: &[u8], last: &[u8], names: Names) -> String {
        match (self.kind, self.pattern(first, last, names)) {
            (_, Pattern::Network(host)) if host.prefix_len() == host.max_prefix_len() => {
                host.addr().to_string()
            }
            (_, Pattern::Network(network)) => network.to_string(),
            (_, Pattern::NamePrefix(prefix)) => format!("\"{prefix}*\""),
            (Kind::InterfaceName | Kind::InterfaceIndex, Pattern::Name(name)) => {
                format!("\"{name}\"")
            }
            _ if first == last => self.value_text(first),
            _ => format!("{}-{}", self.value_text(first), self.value_text(last)),
        }
    }

    pub fn value_text(&self, bytes: &[u8]) -> String {
        let text = || match self.kind {
            Kind::Address(_) => Some(address_from(bytes)?.to_string()),
            Kind::Raw | Kind::InterfaceName => None,
            kind => Some(number_text(kind, self.number(bytes)?)),
        };
        text().unwrap_or_else(|| {
            bytes
                .iter()
                .fold("0x".into(), |text, byte| format!("{text}{byte:02x}"))
        })
    }
}

fn number_text(kind: Kind, number: u32) -> String {
    match (kind, kind.flags()) {
        (_, Some(flags)) if number != 0 => flag_names(number, flags).join(","),
        (_, Some(_)) => "0x0".into(),
        (Kind::Mark, _) => format!("{number:#010x}"),
        (Kind::Protocol, _) => name_or_number(number, &PROTOCOLS),
        (Kind::Family, _) => name_or_number(number, &[(2, "ipv4"), (10, "ipv6")]),
        (Kind::EtherType, _) => name_or_number(number, &ETHER_TYPES),
        (Kind::Named(names), _) => name_or_number(number, names),
        (Kind::AddressType, _) if let Some(name) = ADDRESS_TYPES.get(number as usize) => {
            (*name).into()
        }
        _ => number.to_string(),
    }
}

/// A wildcard is a comparison that stops short of the NUL, or a range over all endings.
fn interface_pattern(first: &[u8], last: &[u8]) -> Option<Pattern> {
    let name = c_string(first);
    if first == last {
        return Some(if first.contains(&0) {
            Pattern::Name(name.into())
        } else {
            Pattern::NamePrefix(name.into())
        });
    }
    (padded(name.as_bytes(), last.len(), 0xff) == last).then_some(Pattern::NamePrefix(name.into()))
}

pub fn padded(bytes: &[u8], len: usize, fill: u8) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(len, fill);
    bytes
}
