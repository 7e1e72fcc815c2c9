//! The statements that translate addresses or divert packets.

use std::net::{IpAddr, SocketAddr};

use tracer_model::net::{Family, address_from};
use tracer_model::netfilter::{Condition, Field, Step};

use super::machine::{Machine, Register};
use super::operand::Operand;
use super::sets::Member;
use super::uapi::{masq, nat, redir, set, tproxy};
use crate::netfilter::piece::{Piece, flag_names};
use crate::netfilter::wire::{Attributes, big_endian};

const MAPS_PREFIX: u32 = 0x40;

impl Machine<'_> {
    pub fn nat(&mut self, data: Attributes) -> Option<Piece> {
        let is_dnat = data.number(nat::TYPE)? == 1;
        let family = Family::from_number(data.number(nat::FAMILY)? as u8)?;
        let flags = data.number(nat::FLAGS).unwrap_or(0);
        let (address, port) = (data.number(nat::ADDRESS), data.number(nat::PORT));
        let mut text = String::from(if is_dnat { "dnat" } else { "snat" });
        let targets = if let Some(Register::Mapped { key, set }) =
            address.and_then(|register| self.register(register).cloned())
        {
            let address_len = if family == Family::Ip6 { 16 } else { 4 };
            let members = &self.sets.get(&set)?.members;
            let has_ports = members.iter().any(|member| {
                member
                    .value
                    .as_ref()
                    .is_some_and(|value| value.len() > address_len)
            });
            if has_ports || self.family == Family::Inet {
                text += &format!(" {family}");
            }
            text += " to ";
            text += &self.map_text(&key, &set, |value| {
                match mapped_target(value, address_len) {
                    Some(target) if has_ports => format!("{} . {}", target.ip(), target.port()),
                    Some(target) => target.ip().to_string(),
                    None => "<range>".into(),
                }
            });
            let is_plain = is_dnat && has_ports == port.is_some() && flags & MAPS_PREFIX == 0;
            is_plain
                .then(|| self.targets_in_map(&key, &set, address_len))
                .flatten()
        } else {
            if address.is_some() && self.family == Family::Inet {
                text += &format!(" {family}");
            }
            let addresses = self.span(address, data.number(nat::LAST_ADDRESS), address_from);
            let ports = self.ports(port, data.number(nat::LAST_PORT));
            text += &destination_text(&addresses, &ports);
            match (addresses, ports) {
                (Span::One(address), Span::One(port)) => Some(vec![SocketAddr::new(address, port)]),
                (Span::One(address), Span::Absent) => Some(vec![SocketAddr::new(address, 0)]),
                _ => None,
            }
        };
        let targets = targets
            .filter(|_| flags & MAPS_PREFIX == 0)
            .unwrap_or_default();
        Some(Piece::new(
            text + &flags_text(flags),
            [if is_dnat {
                Step::Dnat(targets)
            } else {
                Step::Snat
            }],
        ))
    }

    /// `None` where that depends on the Service, since others may share the map. Each of its
    /// elements is then given its own target.
    fn targets_in_map(
        &mut self,
        key: &[Operand],
        name: &str,
        address_len: usize,
    ) -> Option<Vec<SocketAddr>> {
        let map = self.sets.get(name)?;
        let target = |member: &Member| mapped_target(member.value.as_ref()?, address_len);
        if let [
            number @ Operand {
                choices: Some(choices),
                ..
            },
        ] = key
        {
            let is_drawn = |member: &&Member| {
                let ends = number
                    .number(&member.first)
                    .zip(number.number(&member.last));
                ends.is_none_or(|(first, last)| first < choices.end && last >= choices.start)
            };
            return map.members.iter().filter(is_drawn).map(target).collect();
        }
        let names_a_service =
            |part: &Operand| matches!(part.field, Field::Destination | Field::DestinationPort);
        if map.flags & set::IS_ANONYMOUS != 0 && !key.iter().any(names_a_service) {
            return map.members.iter().map(target).collect();
        }
        self.sets.give_verdicts(name, |member| {
            Step::Dnat(target(member).into_iter().collect())
        });
        None
    }

    pub fn masquerade(&self, data: Attributes) -> Piece {
        let ports = self.ports(data.number(masq::PORT), data.number(masq::LAST_PORT));
        let flags = flags_text(data.number(masq::FLAGS).unwrap_or(0));
        Piece::new(
            format!(
                "masquerade{}{flags}",
                destination_text(&Span::Absent, &ports)
            ),
            [Step::Snat],
        )
    }

    pub fn redirect(&self, data: Attributes) -> Piece {
        let ports = self.ports(data.number(redir::PORT), data.number(redir::LAST_PORT));
        let flags = flags_text(data.number(redir::FLAGS).unwrap_or(0));
        Piece::new(
            format!("redirect{}{flags}", destination_text(&Span::Absent, &ports)),
            [Step::Redirect],
        )
    }

    pub fn tproxy(&self, data: Attributes) -> Piece {
        let family = data
            .number(tproxy::FAMILY)
            .and_then(|number| Family::from_number(number as u8));
        let family = family
            .filter(|_| self.family == Family::Inet)
            .map(|family| format!(" {family}"));
        let address = self.span(data.number(tproxy::ADDRESS), None, address_from);
        let destination = destination_text(&address, &self.ports(data.number(tproxy::PORT), None));
        // The rule ends if no socket is there.
        Piece::new(
            format!("tproxy{}{destination}", family.unwrap_or_default()),
            [Step::If(Condition::Unknown), Step::Tproxy],
        )
    }

    fn ports(&self, first: Option<u32>, last: Option<u32>) -> Span<u16> {
        self.span(first, last, |bytes| {
            Some(big_endian(bytes.get(..2)?)? as u16)
        })
    }

    fn span<T: PartialEq>(
        &self,
        first: Option<u32>,
        last: Option<u32>,
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> Span<T> {
        let constant = |register| match self.register(register)? {
            Register::Constant(bytes) => read(bytes),
            _ => None,
        };
        let Some(first) = first else {
            return Span::Absent;
        };
        match constant(first).zip(constant(last.unwrap_or(first))) {
            Some((first, last)) if first == last => Span::One(first),
            Some((first, last)) => Span::Range(first, last),
            None => Span::Computed,
        }
    }
}

enum Span<T> {
    Absent,
    One(T),
    Range(T, T),
    Computed,
}

impl<T> Span<T> {
    fn text(&self, show: impl Fn(&T) -> String) -> Option<String> {
        match self {
            Self::Absent => None,
            Self::One(value) => Some(show(value)),
            Self::Range(first, last) => Some(format!("{}-{}", show(first), show(last))),
            Self::Computed => Some("<value>".into()),
        }
    }
}

fn destination_text(addresses: &Span<IpAddr>, ports: &Span<u16>) -> String {
    let ports = ports.text(u16::to_string);
    let addresses = addresses.text(|address| match address {
        IpAddr::V6(_) if ports.is_some() => format!("[{address}]"),
        _ => address.to_string(),
    });
    match (addresses, ports) {
        (None, None) => String::new(),
        (Some(addresses), None) => format!(" to {addresses}"),
        (addresses, Some(ports)) => format!(" to {}:{ports}", addresses.unwrap_or_default()),
    }
}

/// An address, alone or followed by a port in a word of its own.
fn mapped_target(value: &[u8], address_len: usize) -> Option<SocketAddr> {
    let (address, rest) = value.split_at_checked(address_len)?;
    let port = match *rest {
        [] => 0,
        [high, low] | [high, low, 0, 0] => u16::from_be_bytes([high, low]),
        _ => return None,
    };
    Some(SocketAddr::new(address_from(address)?, port))
}

fn flags_text(flags: u32) -> String {
    match &flag_names(
        flags,
        &[(4, "random"), (16, "fully-random"), (8, "persistent")],
    )[..]
    {
        [] => String::new(),
        names => format!(" {}", names.join(",")),
    }
}
