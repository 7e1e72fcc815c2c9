//! kube-proxy's table in nftables mode, where verdict maps list the Services.

use std::collections::HashSet;

use super::endpoints::Endpoints;
use super::reading::{Key, Port, Reading};
use super::shape::{NodePortScope, PortName};
use super::{ProxyMode, shape};
use crate::netfilter::condition::{Field, Pattern};
use crate::netfilter::table::{Element, Entry, Step, Table};

const NODE_PORTS: &str = "service-nodeports";

/// `None` unless this is kube-proxy's table, with Service rules.
pub fn read(table: &Table) -> Option<Reading> {
    if table.name != "kube-proxy" || table.rules_of("services").is_empty() {
        return None;
    }
    let mut reading = Reading::new(ProxyMode::Nftables, table.family);
    let cluster_ips = table
        .elements_of("cluster-ips")
        .iter()
        .flat_map(|element| &element.key);
    let cluster_ips: HashSet<_> = cluster_ips
        .flat_map(Pattern::networks)
        .map(|host| host.addr())
        .collect();
    let mut endpoints = Endpoints::in_table(table);
    for map in [
        "service-ips",
        NODE_PORTS,
        "no-endpoint-services",
        "no-endpoint-nodeports",
    ] {
        for element in table.elements_of(map) {
            let Some((key, verdict)) = key(element).zip(element.verdict.as_ref()) else {
                continue;
            };
            let chain = verdict.target_chain().unwrap_or_default();
            let is_unlisted = !cluster_ips.is_empty()
                && key.0.is_some_and(|address| !cluster_ips.contains(&address));
            reading.add(
                key,
                Port {
                    label: label(element),
                    is_external: is_unlisted || chain.starts_with("external-"),
                    endpoints: endpoints.of(key, verdict),
                    refusal: shape::refusal(table, verdict),
                },
            );
        }
    }

    let entries = || table.chains.values().flat_map(|chain| &chain.rules);
    let leads_to_node_ports = |entry: &&Entry| matches!(entry.steps.last(), Some(Step::VerdictMap(_, map)) if map == NODE_PORTS);
    reading.node_port_scope = NodePortScope::of(table, entries().filter(leads_to_node_ports));
    reading.pod_ranges = entries()
        .flat_map(|entry| shape::pod_ranges(table, entry))
        .collect();
    let drops = table
        .rules_of("cluster-ips-check")
        .iter()
        .filter(|entry| entry.steps.contains(&Step::Drop));
    reading.service_ranges = drops
        .filter_map(|entry| shape::networks(table, entry, Field::Destination, false))
        .flatten()
        .collect();
    Some(reading)
}

pub fn label(element: &Element) -> Option<PortName> {
    let chain = element.verdict.as_ref().and_then(Step::target_chain);
    chain
        .and_then(label_in_chain_name)
        .or_else(|| PortName::in_comment(element.comment.as_deref()))
}

pub fn key(element: &Element) -> Option<Key> {
    match &element.key[..] {
        [address, protocol, port] => shape::key(Some(address), protocol, port),
        [protocol, port] => shape::key(None, protocol, port),
        _ => None,
    }
}

/// From `KIND-HASH-namespace/name/protocol/port`.
fn label_in_chain_name(chain: &str) -> Option<PortName> {
    let path = chain.splitn(3, '-').nth(2)?;
    match path.split('/').collect::<Vec<_>>()[..] {
        [namespace, name, _, port_name] => {
            Some(PortName::new(format!("{namespace}/{name}"), port_name))
        }
        [namespace, name, _] => Some(PortName::new(format!("{namespace}/{name}"), "")),
        _ => None,
    }
}
