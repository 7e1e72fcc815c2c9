//! Reads the ipsets that rules name. A rule that names one shows that the module is loaded.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use tracer_model::net::address_from;
use tracer_model::netfilter::{
    Condition, Entry, Ipset, IpsetMember, Ipsets, KeyPart, Pattern, Ruleset,
};
use tracer_model::text::SetName;

use super::wire::{ANY_FAMILY, Attributes, Writer, connect};

// From `linux/netfilter/ipset/ip_set.h`.
const LIST: u16 = 0x607;
/// The oldest version, which every kernel accepts.
const PROTOCOL_VERSION: u8 = 6;
const PROTOCOL: u16 = 1;
const SET_NAME: u16 = 2;
const TYPE_NAME: u16 = 3;
const HEADER: u16 = 7;
const MEMBERS: u16 = 8;
const HEADER_BITMASK: u16 = 12;
const HEADER_NETMASK: u16 = 20;

mod member {
    /// An address and its prefix length.
    pub const FIRST: (u16, u16) = (1, 3);
    pub const SECOND: (u16, u16) = (20, 21);
    pub const PORT: u16 = 4;
    pub const PROTOCOL: u16 = 7;
    pub const FLAGS: u16 = 8;
    pub const NAME: u16 = 18;
    pub const NO_MATCH: u32 = 1 << 2;
}

/// A set that cannot be read, or is keyed by MAC addresses, marks or interfaces, is left out.
pub fn read_ipsets(rules: &Ruleset) -> Ipsets {
    let conditions = rules.entries().flat_map(Entry::conditions);
    let named = conditions.filter_map(|condition| match condition.positive().0 {
        Condition::InIpset(_, name) => Some(name.clone()),
        _ => None,
    });
    let (mut wanted, mut sets) = (BTreeSet::from_iter(named), Ipsets::new());
    let Some(Ok(connection)) = (!wanted.is_empty()).then(connect) else {
        return sets;
    };
    while let Some(name) = wanted.pop_first() {
        let request = Writer::default()
            .bytes(PROTOCOL, &[PROTOCOL_VERSION])
            .string(SET_NAME, &name);
        let messages = (connection.dump(LIST, &request.into_message(ANY_FAMILY)))
            .inspect_err(|error| log::debug!("ipset {name}: {error}"))
            .unwrap_or_default();
        let parts: Vec<_> = (messages.iter())
            .map(|message| Attributes::of_message(&message.payload))
            .collect();
        let Some(set) = decode(&parts) else { continue };
        if let Ipset::List(names) = &set {
            wanted.extend(names.iter().filter(|one| !sets.contains_key(*one)).cloned());
        }
        sets.insert(name, set);
    }
    sets
}

/// Only the first message describes the set.
pub(super) fn decode(messages: &[Attributes]) -> Option<Ipset> {
    let (kind, header) = (
        messages.first()?.string(TYPE_NAME)?,
        messages[0].nested(HEADER),
    );
    let listed = messages.iter().flat_map(|one| one.nested(MEMBERS).items());
    let (storage, key) = kind.split_once(':')?;
    if storage == "list" {
        let names = listed.filter_map(|one| one.string(member::NAME));
        return Some(Ipset::List(names.map(SetName::from).collect()));
    }
    let parts = key.split(',').map(|part| match (storage, part) {
        (_, "ip" | "net") => Some(KeyPart::Address),
        ("bitmap", "port") => Some(KeyPart::Port),
        (_, "port") => Some(KeyPart::ProtocolAndPort),
        _ => None,
    });
    let parts: Vec<_> = parts.collect::<Option<_>>()?;
    if header.bytes(HEADER_BITMASK).is_some() {
        return None;
    }
    let (shared_length, mut members) =
        (header.number(HEADER_NETMASK), BTreeMap::<_, Vec<_>>::new());
    for one in listed {
        let first = range(one, member::FIRST, shared_length).unwrap_or_default();
        let numbers = [member::PROTOCOL, member::PORT].map(|field| one.number(field));
        let second = range(one, member::SECOND, None).map(Pattern::Network);
        let alike = members
            .entry(first)
            .or_insert_with(|| Vec::with_capacity(1));
        alike.push(IpsetMember {
            rest: (numbers
                .into_iter()
                .flatten()
                .map(Pattern::Number)
                .chain(second))
            .collect(),
            is_exception: (one.number(member::FLAGS)).is_some_and(|it| it & member::NO_MATCH != 0),
        });
    }
    Some(Ipset::Keyed { parts, members })
}

fn range(
    member: Attributes,
    (address, length): (u16, u16),
    otherwise: Option<u32>,
) -> Option<IpNet> {
    let address = address_from(member.nested(address).items().next()?.0)?;
    match member.number(length).or(otherwise) {
        Some(length) => IpNet::new(address, length as u8).ok(),
        None => Some(address.into()),
    }
}
