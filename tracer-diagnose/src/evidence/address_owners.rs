//! Which node an address belongs to.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;

use super::node_summary::NodeSummary;

#[derive(Default)]
pub struct AddressOwners<'a> {
    by_address: HashMap<IpAddr, Vec<&'a NodeSummary>>,
    by_subnet: HashMap<IpNet, Vec<&'a NodeSummary>>,
    prefix_lengths: BTreeSet<u8>,
}

impl<'a> AddressOwners<'a> {
    pub fn new(summaries: impl IntoIterator<Item = &'a NodeSummary>) -> Self {
        let mut owners = Self::default();
        for summary in summaries {
            let addresses = summary.addresses.iter().chain(&summary.pod_addresses);
            for address in addresses.collect::<BTreeSet<_>>() {
                owners.by_address.entry(*address).or_default().push(summary);
            }
            for subnet in &summary.pod_subnets {
                owners.by_subnet.entry(*subnet).or_default().push(summary);
                owners.prefix_lengths.insert(subnet.prefix_len());
            }
        }
        owners
    }

    /// The captures of the one node that has the address, or else a pod range with it.
    pub fn holder(&self, address: IpAddr) -> Option<Vec<&'a NodeSummary>> {
        let claiming = || {
            self.claims_on(address)
                .map(|(_, summary)| summary)
                .collect()
        };
        let found: Vec<_> = self
            .by_address
            .get(&address)
            .cloned()
            .unwrap_or_else(claiming);
        let first = *found.first()?;
        found
            .iter()
            .all(|other| other.is_same_node(first))
            .then_some(found)
    }

    /// The pod ranges that hold the address, with their nodes.
    pub fn claims_on(&self, address: IpAddr) -> impl Iterator<Item = (IpNet, &'a NodeSummary)> {
        let subnets = self.prefix_lengths.iter();
        let subnets =
            subnets.filter_map(move |length| Some(IpNet::new(address, *length).ok()?.trunc()));
        subnets.flat_map(|subnet| {
            let summaries = self.by_subnet.get(&subnet).into_iter().flatten();
            summaries.map(move |summary| (subnet, *summary))
        })
    }

    pub fn pod_subnets(&self) -> BTreeSet<IpNet> {
        self.by_subnet.keys().copied().collect()
    }
}
