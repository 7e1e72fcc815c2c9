//! Tests on bytes that `fixtures/record.py` took from a kernel. They need no privileges.

mod corruption;
mod features;
mod interest;
mod lookups;
mod services;
mod text;
mod walks;

use std::io::Read;

use bytes::{Buf, Bytes};
use flate2::read::GzDecoder;

use super::nft::uapi::message;
use super::piece::Names;
use super::{ConntrackState, Interest, PacketFacts, Ruleset, nft, xtables};
use crate::net::{Family, Protocol, Tuple};

const RECORDINGS: [&str; 9] = [
    "kube-proxy.nft",
    "kube-proxy.iptables-nft",
    "kube-proxy.iptables-legacy",
    "firewall.nft",
    "firewall.iptables-nft",
    "firewall.iptables-legacy",
    "policies.nft",
    "policies.ip6tables-nft",
    "policies.ip6tables-legacy",
];

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!(
        "{}/src/netfilter/fixtures/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// Netlink messages by their kind, and legacy tables by their family.
fn records(recording: &str) -> Vec<(u16, Bytes)> {
    let mut bytes = Vec::new();
    GzDecoder::new(&fixture(&format!("{recording}.gz"))[..])
        .read_to_end(&mut bytes)
        .unwrap();
    let (mut bytes, mut records) = (Bytes::from(bytes), Vec::new());
    while bytes.has_remaining() {
        let (kind, len) = (bytes.get_u16_le(), bytes.get_u32_le());
        records.push((kind, bytes.split_to(len as usize)));
    }
    records
}

fn decode(records: Vec<(u16, Bytes)>) -> Ruleset {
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
            family => legacy.extend(xtables::decode_legacy(
                Family::from_number(family as u8).unwrap(),
                &payload,
                &Interest::in_everything(),
                names,
            )),
        }
    }
    Ruleset {
        tables: [nft::decode(&dump, names), legacy].concat(),
    }
}

fn ruleset(recording: &str) -> Ruleset {
    decode(records(recording))
}

/// The first packet of a connection.
fn packet(protocol: Protocol, source: &str, destination: &str) -> PacketFacts {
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
