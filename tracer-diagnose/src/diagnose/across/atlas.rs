//! Which node an address belongs to.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;

use super::station::Station;

#[derive(Default)]
pub struct Atlas<'a> {
    by_address: HashMap<IpAddr, Vec<&'a Station>>,
    by_subnet: HashMap<IpNet, Vec<&'a Station>>,
    prefix_lengths: BTreeSet<u8>,
}

impl<'a> Atlas<'a> {
    pub fn new(stations: impl IntoIterator<Item = &'a Station>) -> Self {
        let mut atlas = Self::default();
        for station in stations {
            let addresses = station.addresses.iter().chain(&station.pod_addresses);
            for address in addresses.collect::<BTreeSet<_>>() {
                atlas.by_address.entry(*address).or_default().push(station);
            }
            for subnet in &station.pod_subnets {
                atlas.by_subnet.entry(*subnet).or_default().push(station);
                atlas.prefix_lengths.insert(subnet.prefix_len());
            }
        }
        atlas
    }

    /// The captures of the one node that has the address, or failing that its pod range.
    pub fn holder(&self, address: IpAddr) -> Option<Vec<&'a Station>> {
        let claiming = || {
            self.claims_on(address)
                .map(|(_, station)| station)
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
    pub fn claims_on(&self, address: IpAddr) -> impl Iterator<Item = (IpNet, &'a Station)> {
        let subnets = self.prefix_lengths.iter();
        let subnets =
            subnets.filter_map(move |length| Some(IpNet::new(address, *length).ok()?.trunc()));
        subnets.flat_map(|subnet| {
            let stations = self.by_subnet.get(&subnet).into_iter().flatten();
            stations.map(move |station| (subnet, *station))
        })
    }

    pub fn pod_subnets(&self) -> BTreeSet<IpNet> {
        self.by_subnet.keys().copied().collect()
    }
}
