//! The kernel's bytes as `fixtures/record.py` saves them, for the tests and the fuzzer.

use bytes::{Buf, Bytes};
use tracer_model::net::{Family, Hook, Protocol, Tuple};
use tracer_model::netfilter::{ConntrackState, Interest, Ipvs, PacketFacts, Ruleset, Services};

use super::nft::uapi::message;
use super::piece::Names;
use super::{engines, nft, xtables};

/// Netlink messages by their kind, and legacy tables by their family.
pub fn split(mut bytes: Bytes) -> Vec<(u16, Bytes)> {
    let mut records = Vec::new();
    while let (Ok(kind), Ok(len)) = (bytes.try_get_u16_le(), bytes.try_get_u32_le()) {
        records.push((kind, bytes.split_to(bytes.len().min(len as usize))));
    }
    records
}

pub fn decode(records: Vec<(u16, Bytes)>) -> Ruleset {
    let names = Names {
        interface: |index| (index == 1).then(|| "lo".into()),
        ipset: |_| None,
    };
    let (mut dump, mut legacy) = (nft::Dump::default(), Vec::new());
    for (kind, payload) in records {
        match kind {
            message::NEW_TABLE => dump.tables.push(payload),
            message::NEW_CHAIN => dump.chains.push(payload),
            message::NEW_RULE => dump.rules.push(payload),
            message::NEW_SET => dump.sets.push(payload),
            message::NEW_ELEMENTS => dump.elements.push(payload),
            family => legacy.extend(Family::from_number(family as u8).and_then(|family| {
                xtables::decode_legacy(family, payload.into(), &Interest::in_everything(), names)
            })),
        }
    }
    Ruleset {
        tables: [nft::decode(&dump, names), legacy].concat(),
        ..Ruleset::default()
    }
}

/// Does all that nettrace does with a ruleset.
pub fn exercise(records: Vec<(u16, Bytes)>) {
    let mut rules = decode(records);
    rules.tables.iter_mut().for_each(engines::label);
    Services::of(&rules, &Ipvs::default());
    for packet in [
        packet(Protocol::Udp, "10.244.1.9:9", "10.96.0.10:53"),
        packet(Protocol::Tcp, "[fd00::9]:9", "[fd00:96::20]:80"),
    ] {
        for hook in [Hook::Prerouting, Hook::Input, Hook::Forward] {
            rules.walk(hook, &packet);
        }
    }
}

/// The first packet of a connection.
pub fn packet(protocol: Protocol, source: &str, destination: &str) -> PacketFacts {
    let tuple = Tuple {
        source: source.parse().unwrap(),
        destination: destination.parse().unwrap(),
    };
    PacketFacts {
        input: Some("eth0".into()),
        mark: Some(0),
        state: Some(ConntrackState::New),
        translated: Some(false),
        ..PacketFacts::new(protocol, tuple)
    }
}
