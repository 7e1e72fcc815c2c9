//! Tests on bytes that `fixtures/record.py` took from a kernel. They need no privileges.

mod corruption;
mod features;
mod interest;
mod lookups;
mod services;
mod text;
mod walks;

use std::io::Read;

use bytes::Bytes;
use flate2::read::GzDecoder;
use tracer_model::netfilter::Ruleset;

use super::recording::{decode, packet, split};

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

fn records(recording: &str) -> Vec<(u16, Bytes)> {
    let mut bytes = Vec::new();
    GzDecoder::new(&fixture(&format!("{recording}.gz"))[..])
        .read_to_end(&mut bytes)
        .unwrap();
    split(bytes.into())
}

fn ruleset(recording: &str) -> Ruleset {
    decode(records(recording))
}
