//! Cilium's maps of Services and its agent's answers, from the fuzzer.

use std::collections::BTreeMap;
use std::io;

use serde_json::Value;
use tracer_model::net::Protocol;
use tracer_model::node::{Decree, Flow, Identity, Node, Ruling};

use super::balancer::{Balancer, FamilyMaps};
use super::endpoint_policy::{add_labels, add_policies};
use super::pins::Map;
use super::service_names;

struct Pairs<'a> {
    key_len: usize,
    values: BTreeMap<&'a [u8], &'a [u8]>,
}

impl Map for Pairs<'_> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let mut key = key.to_vec();
        key.resize(self.key_len, 0);
        Ok(self.values.get(&key[..]).map(|value| value.to_vec()))
    }

    fn keys(&self) -> io::Result<Vec<Vec<u8>>> {
        Ok(self.values.keys().map(|key| key.to_vec()).collect())
    }
}

/// The first line is the agent's list. The rest is cut into keys and values, anew for each map.
pub fn services(bytes: &[u8]) -> Option<()> {
    let (listed, bytes) = bytes.split_at(memchr::memchr(b'\n', bytes)? + 1);
    let map = |key_len: usize, value_len: usize| {
        let pairs = bytes.chunks_exact(key_len + value_len);
        let values = pairs.map(|pair| pair.split_at(key_len)).collect();
        Pairs { key_len, values }
    };
    let families = [4, 16].map(|address_len| FamilyMaps {
        address_len,
        services: map(address_len + 8, 12),
        backends: map(4, address_len + 4),
    });
    let entries = Balancer(families.into()).entries().ok()?;
    let listed = serde_json::from_slice(listed).unwrap_or_default();
    service_names::name(entries, listed, &Node::default());
    Some(())
}

/// One object stands for an endpoint's policy and an identity, and has the selectors in `subjects`.
pub fn policy(bytes: &[u8]) -> Option<()> {
    let answer: Value = serde_json::from_slice(bytes).ok()?;
    for decree in [Decree::NotAllowed, Decree::Denied, Decree::Proxied] {
        let mut ruling = Ruling {
            flow: Flow {
                protocol: Protocol::Udp,
                source: [10, 0, 0, 1].into(),
                destination: ([10, 0, 0, 2], 53).into(),
            },
            is_egress: true,
            decree,
            source: Identity::default(),
            destination: Identity::default(),
            policies: Vec::new(),
            dns_proxy: None,
        };
        add_policies(&mut ruling, &answer, &answer["subjects"]);
        add_labels(&mut ruling.source, &answer);
    }
    Some(())
}
