//! Which Services' own chains are worth reading.
//!
//! Nearly all of a large node's rules belong to one Service each, and a packet for another never
//! meets them. Past a size, only those of the Services at stake are read. The rest keep their
//! address and name but list no endpoints, and a walk that enters their chains is in doubt.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::reading::Key;
use super::shape::PortName;
use super::{API_SERVICE, iptables, nftables};
use crate::net::DNS_PORT;
use crate::netfilter::table::{Step, Table};
use crate::text::{ChainName, ServiceName};

/// About 300 Services of five endpoints, which take a tenth of a second to read.
const MAX_CHAINS_READ_BLINDLY: usize = 2000;

/// DNS and the API server's Service are always of interest.
#[derive(Clone, Default)]
pub struct Interest {
    pub is_in_everything: bool,
    pub addresses: Vec<IpAddr>,
    pub node_ports: Vec<u16>,
    /// `namespace/name`, or a name alone for that of any namespace.
    pub name: Option<ServiceName>,
}

impl Interest {
    pub fn in_everything() -> Self {
        Self {
            is_in_everything: true,
            ..Self::default()
        }
    }

    /// Whether to put off the chains for which [`belongs_to_a_service`] holds, given their number.
    pub fn puts_off(&self, chains: usize) -> bool {
        !self.is_in_everything && chains > MAX_CHAINS_READ_BLINDLY
    }

    /// The chains that `table` lacks, though a packet of interest may be sent there.
    pub fn missing_chains(&self, table: &Table) -> BTreeSet<ChainName> {
        let entries = table.chains.values().flat_map(|chain| &chain.rules);
        let in_rules = entries
            .filter(|entry| self.covers(iptables::key_or_port(entry), || iptables::label(entry)))
            .flat_map(|entry| &entry.steps);
        let elements = table.sets.values().flatten();
        let in_maps = elements
            .filter(|element| self.covers(nftables::key(element), || nftables::label(element)))
            .flat_map(|element| &element.verdict);
        let verdicts = in_rules.chain(in_maps).flat_map(|step| match step {
            Step::OneOf(verdicts) => verdicts,
            step => std::slice::from_ref(step),
        });
        verdicts
            .filter_map(Step::target_chain)
            .filter(|chain| !table.chains.contains_key(*chain))
            .map(ChainName::from)
            .collect()
    }

    /// What names no Service port may concern any.
    fn covers(&self, key: Option<Key>, label: impl FnOnce() -> Option<PortName>) -> bool {
        let Some((address, port, _)) = key else {
            return true;
        };
        let is_named = |PortName { name, .. }| {
            let bare = name.rsplit('/').next().unwrap_or_default();
            name == API_SERVICE || (self.name.iter()).any(|own| *own == name || own == bare)
        };
        port == DNS_PORT
            || match address {
                Some(address) => self.addresses.contains(&address),
                None => self.node_ports.contains(&port),
            }
            || label().is_some_and(is_named)
    }
}

pub fn belongs_to_a_service(table: &str, chain: &str) -> bool {
    let kinds = ["SVC-", "SVL-", "SEP-", "EXT-", "FW-", "XLB-"];
    match table {
        "kube-proxy" => chain.contains('/'),
        "nat" => chain
            .strip_prefix("KUBE-")
            .is_some_and(|rest| kinds.iter().any(|kind| rest.starts_with(kind))),
        _ => false,
    }
}
