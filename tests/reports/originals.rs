//! The addresses and names in a capture, found with none of nettrace's own code.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use serde_json::Value;

/// The fields that hold what someone chose to call something.
const NAMING: [&str; 11] = [
    "name",
    "pod",
    "source",
    "search",
    "question",
    "target",
    "pod_uid",
    "uid",
    "boot_id",
    "mac",
    "fleet_run",
];
/// Parts of the lab's names that are also in nettrace's own sentences, or in the names that
/// Kubernetes, netfilter and Cilium fix. The whole names are still looked for.
const COMMON: &str = "bridge Cilium cilium client cluster contai control coredns count default \
    established filter firewall flannel invalid kubernetes local mangle masquerade netdev netns proxy \
    related system";
/// They tell nothing alone, but with a namespace each is a name that someone chose.
const PLAIN_WORDS: [&str; 6] = ["backends", "empty", "https", "loopback", "named", "names"];
/// They are the same on every node.
const FIXED: [&str; 2] = ["00:00:00:00:00:00", "kube-system/kube-dns"];

#[derive(Default)]
pub struct Originals {
    addresses: BTreeSet<IpAddr>,
    names: BTreeSet<String>,
}

impl Originals {
    pub fn of(capture: &str) -> Result<Self> {
        let mut originals = Self {
            addresses: addresses_in(capture),
            ..Self::default()
        };
        let mut has_a_node = false;
        for line in capture.lines() {
            let record: Value = serde_json::from_str(line)?;
            has_a_node |= record.get("node").is_some();
            originals.gather("", &record);
        }
        ensure!(!originals.names.is_empty(), "there is no name to redact");
        // Only the capture of a fleet's client can be without any.
        ensure!(
            !has_a_node || !originals.addresses.is_empty(),
            "there is no address to redact"
        );
        Ok(originals)
    }

    pub fn found_in(&self, output: &str) -> BTreeSet<String> {
        let present = addresses_in(output);
        let addresses = self.addresses.intersection(&present).map(IpAddr::to_string);
        let words: BTreeSet<_> = words(output).collect();
        let is_there = |name: &&String| {
            words.contains(name.as_str())
                || (name.contains(['/', ':', '-']) && output.contains(*name))
        };
        addresses
            .chain(self.names.iter().filter(is_there).cloned())
            .collect()
    }

    fn gather(&mut self, field: &str, value: &Value) {
        match value {
            Value::Object(members) => members
                .iter()
                .filter(|(key, _)| *key != "missing_features")
                .for_each(|(key, value)| self.gather(key, value)),
            Value::Array(items) => items.iter().for_each(|item| self.gather(field, item)),
            Value::String(text)
                if NAMING.contains(&field)
                    && !FIXED.contains(&&**text)
                    && text.parse::<SocketAddr>().is_err() =>
            {
                // Short words and bare numbers turn up by chance.
                let telling = words(text).filter(|word| {
                    word.len() > 4
                        && !is_common(word)
                        && !PLAIN_WORDS.contains(word)
                        && word.contains(char::is_alphabetic)
                });
                self.names.extend(telling.map(str::to_owned));
                let whole = text.split(' ').next().unwrap_or_default();
                if field == "mac"
                    || is_numbered(whole)
                    || (whole.contains('/')
                        && !words(whole).all(is_common)
                        && !whole.contains(['.', ':']))
                {
                    self.names.insert(whole.to_owned());
                }
            }
            _ => {}
        }
    }
}

fn is_common(word: &str) -> bool {
    let stem = word.trim_end_matches(char::is_numeric);
    COMMON.split_whitespace().any(|common| common == stem)
}

/// Like `node-4`, whose words tell nothing alone.
fn is_numbered(name: &str) -> bool {
    name.rsplit_once('-')
        .is_some_and(|(_, number)| number.parse::<u32>().is_ok())
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
}

/// kube-proxy writes IPv6 with dots in the names of its chains.
fn addresses_in(text: &str) -> BTreeSet<IpAddr> {
    let pieces = text
        .split(|c: char| !c.is_ascii_alphanumeric() && !".:".contains(c))
        .filter(|piece| piece.contains(['.', ':']));
    let parse = |piece: &str| {
        let bare = piece.trim_end_matches('.');
        let spellings = [bare, bare.split(':').next()?, &piece.replace('.', ":")];
        spellings.iter().find_map(|spelling| spelling.parse().ok())
    };
    pieces
        .filter_map(parse)
        .filter(|address| !is_well_known(*address))
        .collect()
}

fn is_well_known(address: IpAddr) -> bool {
    let starts_a_range = [
        "10.0.0.0",
        "128.0.0.0",
        "172.16.0.0",
        "192.168.0.0",
        "fd00::",
        "fe80::",
        "fe80::1",
    ]
    .contains(&&*address.to_string());
    let is_special = matches!(address, IpAddr::V4(v4) if v4.is_link_local() || v4.octets()[0] == 0 || v4.octets()[0] >= 224);
    starts_a_range
        || is_special
        || address.is_loopback()
        || address.is_unspecified()
        || address.is_multicast()
}
