//! Decides conditions in three-valued logic.

use std::net::IpAddr;

use super::course::{Course, End};
use super::facts::PacketFacts;
use crate::net::{Family, Hook, Protocol};
use crate::netfilter::condition::{Condition, Field, Pattern};
use crate::netfilter::ipset::Ipsets;
use crate::netfilter::table::{Element, Table};
use crate::text::InterfaceName;

/// In this order, "and" is the minimum and "or" the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    No,
    Maybe,
    Yes,
}

impl Truth {
    pub fn of(known: Option<bool>) -> Self {
        known.map_or(
            Self::Maybe,
            |holds| if holds { Self::Yes } else { Self::No },
        )
    }

    pub fn negated(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe => Self::Maybe,
            Self::Yes => Self::No,
        }
    }
}

enum Value<'a> {
    Address(IpAddr),
    Number {
        value: u32,
        known_bits: u32,
    },
    Name(&'a str),
    /// Some name, but none of these.
    NameOtherThan(&'static [&'static str]),
    Unknown,
}

/// The packet as one base chain sees it.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub packet: &'a PacketFacts,
    pub table: &'a Table,
    pub ipsets: &'a Ipsets,
    pub hook: Hook,
    pub priority: i32,
}

impl<'a> Judge<'a> {
    pub fn holds(&self, condition: &Condition, course: &Course) -> Truth {
        match condition {
            Condition::Is(field, patterns) => self.fits_any(*field, patterns, course),
            Condition::InSet(fields, set) => {
                let candidates = self.candidates(fields, set, course);
                candidates
                    .iter()
                    .map(|(truth, _)| *truth)
                    .max()
                    .unwrap_or(Truth::No)
            }
            Condition::InIpset(ends, set) => self.is_in_ipset(set, ends, course),
            Condition::Translated => {
                Truth::of(course.translated.filter(|_| self.follows_conntrack()))
            }
            Condition::Bridged if !self.packet.bridged => Truth::No,
            Condition::Bridged => Truth::of(self.packet.bridge_output.as_ref().map(|_| true)),
            Condition::Any(conditions) => conditions
                .iter()
                .map(|one| self.holds(one, course))
                .max()
                .unwrap_or(Truth::No),
            Condition::Not(inner) => self.holds(inner, course).negated(),
            Condition::Unknown => Truth::Maybe,
        }
    }

    pub fn fits_any(&self, field: Field, patterns: &[Pattern], course: &Course) -> Truth {
        let value = self.value(field, course);
        patterns
            .iter()
            .map(|pattern| fits(&value, pattern))
            .max()
            .unwrap_or(Truth::No)
    }

    /// The elements that a look-up may find. One that is `Yes` is found unless an earlier one is.
    pub fn candidates(
        &self,
        fields: &[Field],
        set: &str,
        course: &Course,
    ) -> Vec<(Truth, &'a Element)> {
        let values: Vec<_> = fields
            .iter()
            .map(|field| self.value(*field, course))
            .collect();
        let elements = self.table.elements_of(set);
        let (keyed, catch_all) = (
            elements.iter().filter(|element| !element.key.is_empty()),
            elements.iter().filter(|element| element.key.is_empty()),
        );
        let mut candidates = Vec::new();
        for element in keyed.chain(catch_all) {
            let parts = values
                .iter()
                .zip(&element.key)
                .map(|(value, pattern)| fits(value, pattern));
            match parts.min().unwrap_or(Truth::Yes) {
                Truth::No => {}
                Truth::Maybe => candidates.push((Truth::Maybe, element)),
                Truth::Yes => {
                    candidates.push((Truth::Yes, element));
                    break;
                }
            }
        }
        candidates
    }

    /// Before conntrack has run, a packet does not yet have the state that it ends up with.
    fn follows_conntrack(&self) -> bool {
        const CONNTRACK_PRIORITY: i32 = -200;
        match self.hook {
            _ if self.table.family == Family::Bridge => false,
            Hook::Ingress => false,
            Hook::Prerouting | Hook::Output => self.priority > CONNTRACK_PRIORITY,
            _ => true,
        }
    }

    fn value(&self, field: Field, course: &Course) -> Value<'a> {
        let packet = self.packet;
        let source = packet.tuple.source.ip();
        let number = |value: u32| Value::Number {
            value,
            known_bits: u32::MAX,
        };
        let port = |end: End| {
            end.port
                .filter(|_| packet.protocol != Protocol::Icmp)
                .map(|port| number(port.into()))
        };
        // Rules see a missing device as one with an empty name.
        let device = |name: &'a Option<InterfaceName>, is_absent: bool| {
            name.as_deref().or(is_absent.then_some("")).map(Value::Name)
        };
        let is_arriving = matches!(self.hook, Hook::Ingress | Hook::Prerouting | Hook::Input);
        let value = match field {
            Field::IpVersion => Some(number(if source.is_ipv4() { 4 } else { 6 })),
            Field::Source => course.source.address.map(Value::Address),
            Field::Destination => course.destination.address.map(Value::Address),
            Field::SourceType => address_type(course.source),
            Field::DestinationType => address_type(course.destination),
            Field::Protocol => Some(number(
                packet
                    .outer_protocol
                    .unwrap_or(packet.protocol.number(source))
                    .into(),
            )),
            Field::SourcePort => port(course.source),
            Field::DestinationPort => port(course.destination),
            Field::TcpFlags => packet.tcp_flags.map(|flags| number(flags.into())),
            Field::Length => packet.length.map(number),
            Field::Input => device(&packet.input, self.hook == Hook::Output),
            Field::Output => device(&packet.output, is_arriving),
            Field::BridgeInput => device(&packet.bridge_input, self.hook == Hook::Output),
            Field::BridgeOutput => device(&packet.bridge_output, is_arriving || !packet.bridged),
            Field::Mark => Some(Value::Number {
                value: course.mark,
                known_bits: course.known_mark_bits,
            }),
            Field::State => course
                .state
                .filter(|_| self.follows_conntrack())
                .map(|state| Value::Name(state.name())),
            Field::Unknown => None,
        };
        value.unwrap_or(Value::Unknown)
    }
}

fn address_type(end: End) -> Option<Value<'static>> {
    let address = end.address?;
    Some(match end.is_local {
        _ if address.is_multicast() => Value::Name("multicast"),
        Some(true) => Value::Name("local"),
        // A subnet's broadcast address ends in at least two set bits.
        Some(false) if matches!(address, IpAddr::V4(address) if address.to_bits() & 3 == 3) => {
            Value::NameOtherThan(&["multicast", "local"])
        }
        Some(false) => Value::NameOtherThan(&["multicast", "local", "broadcast"]),
        None => Value::NameOtherThan(&["multicast"]),
    })
}

fn fits(value: &Value, pattern: &Pattern) -> Truth {
    Truth::of(match (value, pattern) {
        (Value::Address(address), Pattern::Network(network)) => Some(network.contains(address)),
        (Value::Address(address), Pattern::Addresses(first, last)) => {
            Some((first..=last).contains(&address))
        }
        (Value::Address(own), Pattern::Masked { address, mask }) => {
            Some(bits_of(*own) & bits_of(*mask) == bits_of(*address))
        }
        (&Value::Number { value, known_bits }, _) => match *pattern {
            Pattern::Number(wanted) => fits_bits(value, known_bits, u32::MAX, wanted),
            Pattern::Bits {
                mask,
                value: wanted,
            } => fits_bits(value, known_bits, mask, wanted),
            Pattern::Numbers(first, last) => {
                (known_bits == u32::MAX).then(|| (first..=last).contains(&value))
            }
            _ => None,
        },
        (Value::Name(name), Pattern::Keyword(_) | Pattern::Name(_) | Pattern::NamePrefix(_)) => {
            Some(pattern.fits_name(name))
        }
        (Value::NameOtherThan(names), Pattern::Keyword(name)) => {
            names.contains(&name.as_str()).then_some(false)
        }
        _ => None,
    })
}

fn fits_bits(value: u32, known_bits: u32, mask: u32, wanted: u32) -> Option<bool> {
    if (value & mask ^ wanted) & (known_bits | !mask) != 0 {
        return Some(false);
    }
    (mask & !known_bits == 0).then_some(true)
}

fn bits_of(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
