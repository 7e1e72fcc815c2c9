//! kube-proxy's rules in iptables mode, and the few that it writes in IPVS mode.

use super::reading::{Key, Port, Reading};
use super::shape::{NodePortScope, PortName};
use super::{ProxyMode, shape};
use crate::netfilter::condition::{Condition, Field, Pattern};
use crate::netfilter::rule::Backend;
use crate::netfilter::table::{Entry, Table};

const SERVICES: &str = "KUBE-SERVICES";
const NODE_PORTS: &str = "KUBE-NODEPORTS";
const EXTERNAL_REFUSALS: &str = "KUBE-EXTERNAL-SERVICES";
/// Only IPVS mode spells it so.
const IPVS_NODE_PORTS: &str = "KUBE-NODE-PORT";
const IPVS_FILTER: &str = "KUBE-IPVS-FILTER";

/// `None` unless `nat` is a nat table, and it or its filter table has Service rules.
pub fn read(nat: &Table, tables: &[Table]) -> Option<Reading> {
    let is_legacy = |table: &Table| table.backend == Backend::IptablesLegacy;
    if nat.name != "nat" || !nat.chains.contains_key(SERVICES) {
        return None;
    }
    let mode = if is_legacy(nat) {
        ProxyMode::IptablesLegacy
    } else {
        ProxyMode::IptablesNft
    };
    let mut reading = Reading::new(mode, nat.family);
    add_translations(&mut reading, nat);
    let is_filter = |table: &&Table| {
        table.name == "filter" && table.family == nat.family && is_legacy(table) == is_legacy(nat)
    };
    let filter = tables.iter().find(is_filter);
    if let Some(filter) = filter {
        add_refusals(&mut reading, filter);
    }

    let entries = nat.rules_of(SERVICES);
    let leading_to = |chain| {
        entries.iter().filter(move |entry| {
            entry
                .steps
                .iter()
                .any(|step| step.target_chain() == Some(chain))
        })
    };
    let is_for_ipvs = leading_to(IPVS_NODE_PORTS).next().is_some()
        || filter.is_some_and(|filter| filter.chains.contains_key(IPVS_FILTER));
    if reading.ports.is_empty() && is_for_ipvs {
        reading.mode = ProxyMode::Ipvs;
    }
    reading.node_port_scope = NodePortScope::of(nat, leading_to(NODE_PORTS));
    for (name, chain) in &nat.chains {
        if name == SERVICES || name.starts_with("KUBE-SVC-") || name.starts_with("KUBE-SVL-") {
            reading.pod_ranges.extend(
                chain
                    .rules
                    .iter()
                    .flat_map(|entry| shape::pod_ranges(nat, entry)),
            );
        }
    }
    // kube-proxy makes the empty chains before its first sync, which may never succeed.
    (!entries.is_empty() || !reading.ports.is_empty()).then_some(reading)
}

fn add_translations(reading: &mut Reading, nat: &Table) {
    for chain in [SERVICES, NODE_PORTS] {
        for entry in nat.rules_of(chain) {
            let Some((verdict, target)) = entry
                .steps
                .last()
                .and_then(|step| Some((step, step.target_chain()?)))
            else {
                continue;
            };
            let is_external = ["KUBE-EXT-", "KUBE-FW-", "KUBE-XLB-"]
                .iter()
                .any(|prefix| target.starts_with(prefix));
            if (is_external || target.starts_with("KUBE-SV"))
                && let Some(key) = key(entry).filter(|key| key.0.is_some() == (chain == SERVICES))
            {
                // Before KUBE-EXT chains, only the comment told an external address.
                let is_called_external = entry
                    .comment
                    .as_ref()
                    .is_some_and(|comment| comment.ends_with(" external IP"));
                reading.add(
                    key,
                    Port {
                        label: label(entry),
                        is_external: is_external || is_called_external,
                        endpoints: shape::endpoints(nat, verdict),
                        refusal: None,
                    },
                );
            }
        }
    }
}

fn add_refusals(reading: &mut Reading, filter: &Table) {
    for chain in [SERVICES, EXTERNAL_REFUSALS] {
        for entry in filter.rules_of(chain) {
            let refusal = entry
                .steps
                .last()
                .and_then(|verdict| shape::refusal(filter, verdict));
            if let Some(key) = key(entry).filter(|_| refusal.is_some()) {
                reading.add(
                    key,
                    Port {
                        label: label(entry),
                        is_external: chain == EXTERNAL_REFUSALS,
                        endpoints: Vec::new(),
                        refusal,
                    },
                );
            }
        }
    }
}

pub fn label(entry: &Entry) -> Option<PortName> {
    PortName::in_comment(entry.comment.as_deref())
}

fn key(entry: &Entry) -> Option<Key> {
    key_at(entry, wanted(entry, Field::Destination))
}

/// kube-proxy also has a rule for each node port on the loopback network.
pub fn key_or_port(entry: &Entry) -> Option<Key> {
    key(entry).or_else(|| key_at(entry, None))
}

fn key_at(entry: &Entry, address: Option<&Pattern>) -> Option<Key> {
    shape::key(
        address,
        wanted(entry, Field::Protocol)?,
        wanted(entry, Field::DestinationPort)?,
    )
}

fn wanted(entry: &Entry, field: Field) -> Option<&Pattern> {
    entry.conditions().find_map(|condition| match condition {
        Condition::Is(tested, patterns) if *tested == field && patterns.len() == 1 => {
            patterns.first()
        }
        _ => None,
    })
}
