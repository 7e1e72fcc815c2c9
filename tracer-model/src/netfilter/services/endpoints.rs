//! Follows a Service port's verdict through nftables chains to its endpoints.
//!
//! A chain or a map may be shared by many Services, and a map's key then says whose each element
//! is. Where it does not, the endpoints stay unknown: another Service's would mislead.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use super::reading::Key;
use crate::netfilter::condition::{Condition, Field, Pattern};
use crate::netfilter::table::{Element, Entry, Step, Table};

/// What a map's key says of a Service port: address, port and protocol number.
type Owner = (Option<IpAddr>, Option<u32>, Option<u32>);

pub struct Endpoints<'a> {
    table: &'a Table,
    /// A shared map is as long as the list of Services, so it is gone through only once.
    shared: HashMap<&'a str, HashMap<Owner, Vec<&'a Step>>>,
}

impl<'a> Endpoints<'a> {
    pub fn in_table(table: &'a Table) -> Self {
        Self {
            table,
            shared: HashMap::new(),
        }
    }

    pub fn of(&mut self, (address, port, protocol): Key, verdict: &'a Step) -> Vec<SocketAddr> {
        // Only ICMP's number depends on the address, and no Service has that.
        let protocol = protocol.number([0; 4].into());
        let owner = (address, Some(port.into()), Some(protocol.into()));
        let (mut found, mut visited) = (Vec::new(), HashSet::new());
        let mut pending = vec![verdict];
        while let Some(step) = pending.pop() {
            match step {
                Step::Dnat(targets) => found.extend(targets),
                Step::OneOf(verdicts) => pending.extend(verdicts),
                Step::VerdictMap(fields, set) | Step::If(Condition::InSet(fields, set))
                    if visited.insert(("set", set.as_str())) =>
                {
                    pending.extend(self.values(fields, set, owner));
                }
                Step::Jump(chain) | Step::Goto(chain)
                    if visited.insert(("chain", chain.as_str())) =>
                {
                    let rules = self.table.rules_of(chain).iter();
                    let rules = rules.filter(|entry| !is_for_another(entry, owner));
                    pending.extend(rules.flat_map(|entry| &entry.steps));
                }
                _ => {}
            }
        }
        found.sort();
        found.dedup();
        found
    }

    fn values(&mut self, fields: &[Field], set: &'a str, owner: Owner) -> Vec<&'a Step> {
        let elements = self.table.elements_of(set);
        let has = |field| fields.contains(&field);
        // nft names the maps that are written inside one rule like this.
        if set.starts_with("__") && !has(Field::Destination) && !has(Field::DestinationPort) {
            return elements.iter().flat_map(|one| &one.verdict).collect();
        }
        let (address, port, protocol) = owner;
        // A node port has no address of its own, and a cluster IP's port is not its alone.
        if !has(Field::DestinationPort) || has(Field::Destination) != address.is_some() {
            return Vec::new();
        }
        let by_owner = self.shared.entry(set).or_insert_with(|| {
            let mut by_owner: HashMap<_, Vec<_>> = HashMap::new();
            for element in elements {
                let values = by_owner.entry(owner_of(fields, element)).or_default();
                values.extend(&element.verdict);
            }
            by_owner
        });
        let owner = (address, port, protocol.filter(|_| has(Field::Protocol)));
        by_owner.get(&owner).cloned().unwrap_or_default()
    }
}

fn owner_of(fields: &[Field], element: &Element) -> Owner {
    let mut owner = Owner::default();
    for part in fields.iter().zip(&element.key) {
        match part {
            (Field::Destination, Pattern::Network(host))
                if host.prefix_len() == host.max_prefix_len() =>
            {
                owner.0 = Some(host.addr())
            }
            (Field::DestinationPort, Pattern::Number(port)) => owner.1 = Some(*port),
            (Field::Protocol, Pattern::Number(protocol)) => owner.2 = Some(*protocol),
            _ => {}
        }
    }
    owner
}

fn is_for_another(entry: &Entry, (address, port, protocol): Owner) -> bool {
    let differs = |field: &Field, pattern: &Pattern| match (field, pattern) {
        (Field::Destination, Pattern::Network(network)) => {
            address.is_some_and(|address| !network.contains(&address))
        }
        (Field::DestinationPort, Pattern::Number(number)) => port != Some(*number),
        (Field::Protocol, Pattern::Number(number)) => protocol != Some(*number),
        _ => false,
    };
    entry.conditions().any(|condition| {
        matches!(condition, Condition::Is(field, patterns)
            if patterns.iter().all(|pattern| differs(field, pattern)))
    })
}
