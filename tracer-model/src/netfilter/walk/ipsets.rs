//! Looks a packet up in an ipset, as `ip_set_test` does.

use ipnet::IpNet;

use super::course::Course;
use super::judge::{Judge, Truth};
use crate::netfilter::condition::Field;
use crate::netfilter::ipset::{Ipset, IpsetMember, KeyPart, PacketEnd};

impl Judge<'_> {
    pub fn is_in_ipset(&self, set: &str, ends: &[PacketEnd], course: &Course) -> Truth {
        let truths = self.keyed_sets(set).map(|set| match set {
            Some(Ipset::Keyed { parts, .. }) if ends.len() < parts.len() => Truth::No,
            Some(Ipset::Keyed { parts, members }) => {
                let mut fields = fields_of(parts, ends);
                let address = match parts[..] {
                    [KeyPart::Address, ..] => match fields.remove(0) {
                        Field::Source => course.source.address,
                        _ => course.destination.address,
                    },
                    _ => Some(IpNet::default().addr()),
                };
                let Some(address) = address else {
                    return Truth::Maybe;
                };
                let narrowest_first = (0..=IpNet::from(address).max_prefix_len()).rev();
                let around = narrowest_first
                    .filter_map(|length| members.get(&IpNet::new(address, length).ok()?.trunc()));
                self.first_fitting(around.flatten(), &fields, course)
            }
            _ => Truth::Maybe,
        });
        truths.max().unwrap_or(Truth::No)
    }

    /// The fields that the set is keyed by, where it was read.
    pub fn ipset_key(&self, set: &str, ends: &[PacketEnd]) -> Vec<Field> {
        match self.keyed_sets(set).next() {
            Some(Some(Ipset::Keyed { parts, .. })) => fields_of(parts, ends),
            _ => fields_of(&[KeyPart::Address], ends),
        }
    }

    /// The set itself, or those that it lists. The kernel allows no list in a list.
    fn keyed_sets(&self, set: &str) -> impl Iterator<Item = Option<&Ipset>> {
        let (own, listed) = match self.ipsets.get(set) {
            Some(Ipset::List(names)) => (None, &names[..]),
            own => (Some(own), &[][..]),
        };
        let listed = listed.iter().map(|name| self.ipsets.get(name));
        own.into_iter().chain(listed)
    }

    fn first_fitting<'m>(
        &self,
        members: impl Iterator<Item = &'m IpsetMember>,
        fields: &[Field],
        course: &Course,
    ) -> Truth {
        for member in members {
            let parts = fields.iter().zip(&member.rest);
            let parts = parts.map(|(field, pattern)| {
                self.fits_any(*field, std::slice::from_ref(pattern), course)
            });
            match parts.min().unwrap_or(Truth::Yes) {
                Truth::No => {}
                Truth::Maybe => return Truth::Maybe,
                Truth::Yes => return Truth::of(Some(!member.is_exception)),
            }
        }
        Truth::No
    }
}

fn fields_of(parts: &[KeyPart], ends: &[PacketEnd]) -> Vec<Field> {
    let of_part = |(part, end): (&KeyPart, &PacketEnd)| {
        let (address, port) = match end {
            PacketEnd::Source => (Field::Source, Field::SourcePort),
            PacketEnd::Destination => (Field::Destination, Field::DestinationPort),
        };
        match part {
            KeyPart::Address => vec![address],
            KeyPart::Port => vec![port],
            KeyPart::ProtocolAndPort => vec![Field::Protocol, port],
        }
    };
    parts.iter().zip(ends).flat_map(of_part).collect()
}
