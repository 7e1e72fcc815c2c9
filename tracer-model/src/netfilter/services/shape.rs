//! The shapes that kube-proxy's rules have in every backend.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

use super::Refusal;
use super::reading::Key;
use crate::net::{Family, Protocol};
use crate::netfilter::condition::{Condition, Field, Pattern};
use crate::netfilter::table::{Entry, Step, Table};
use crate::text::ServiceName;

pub struct PortName {
    pub name: ServiceName,
    pub port_name: Option<String>,
}

impl PortName {
    pub fn new(name: String, port_name: &str) -> Self {
        Self {
            name: name.into(),
            port_name: (!port_name.is_empty()).then(|| port_name.into()),
        }
    }

    /// From a comment that starts with `namespace/name` or `namespace/name:port`.
    pub fn in_comment(comment: Option<&str>) -> Option<Self> {
        let word = comment?
            .split_whitespace()
            .next()
            .filter(|word| word.contains('/'))?;
        let (name, port_name) = word.split_once(':').unwrap_or((word, ""));
        Some(Self::new(name.into(), port_name))
    }
}

pub fn key(address: Option<&Pattern>, protocol: &Pattern, port: &Pattern) -> Option<Key> {
    let address = match address {
        None => None,
        Some(Pattern::Network(host)) if host.prefix_len() == host.max_prefix_len() => {
            Some(host.addr())
        }
        Some(_) => return None,
    };
    let (Pattern::Number(protocol), Pattern::Number(port)) = (protocol, port) else {
        return None;
    };
    Some((
        address,
        (*port).try_into().ok()?,
        Protocol::from_number((*protocol).try_into().ok()?)?,
    ))
}

/// kube-proxy rejects when a Service has no endpoints, and drops when they are all elsewhere.
pub fn refusal(table: &Table, verdict: &Step) -> Option<Refusal> {
    let rejects = |chain| {
        table
            .rules_of(chain)
            .iter()
            .any(|entry| entry.steps.contains(&Step::Reject))
    };
    match verdict {
        Step::Drop => Some(Refusal::NoLocalEndpoints),
        Step::Reject => Some(Refusal::NoEndpoints),
        _ => rejects(verdict.target_chain()?).then_some(Refusal::NoEndpoints),
    }
}

/// Every DNAT target that `verdict` can lead to in iptables, which has no maps.
pub fn endpoints(table: &Table, verdict: &Step) -> Vec<SocketAddr> {
    let (mut found, mut visited) = (Vec::new(), HashSet::new());
    let mut pending = vec![verdict];
    while let Some(step) = pending.pop() {
        match step {
            Step::Dnat(targets) => found.extend(targets),
            Step::Jump(chain) | Step::Goto(chain) if visited.insert(chain) => {
                pending.extend(table.rules_of(chain).iter().flat_map(|entry| &entry.steps));
            }
            _ => {}
        }
    }
    found.sort();
    found.dedup();
    found
}

/// The networks that a rule wants `field` to be in, or with `negated` not to be in.
pub fn networks(table: &Table, entry: &Entry, field: Field, negated: bool) -> Option<Vec<IpNet>> {
    entry
        .conditions()
        .find_map(|condition| match condition.positive() {
            (_, is_negated) if is_negated != negated => None,
            (Condition::Is(tested, patterns), _) if *tested == field => {
                Some(patterns.iter().flat_map(Pattern::networks).collect())
            }
            (Condition::InSet(tested, set), _) if tested == &[field] => {
                let patterns = table
                    .elements_of(set)
                    .iter()
                    .flat_map(|element| &element.key);
                Some(patterns.flat_map(Pattern::networks).collect())
            }
            _ => None,
        })
}

/// The sources that a rule spares from masquerading.
pub fn pod_ranges(table: &Table, entry: &Entry) -> Vec<IpNet> {
    let masquerades = entry.steps.iter().any(|step| {
        matches!(step, Step::SetMark { .. } | Step::Snat)
            || matches!(
                step.target_chain(),
                Some("KUBE-MARK-MASQ" | "mark-for-masquerade")
            )
    });
    masquerades
        .then(|| networks(table, entry, Field::Source, true))
        .flatten()
        .unwrap_or_default()
}

#[derive(Default)]
pub struct NodePortScope {
    /// `None` for every local address.
    pub addresses: Option<Vec<IpNet>>,
    pub on_loopback: bool,
}

impl NodePortScope {
    /// From the rules that lead to the node ports.
    pub fn of<'a>(table: &Table, gates: impl Iterator<Item = &'a Entry>) -> Self {
        let loopback: IpAddr = if table.family == Family::Ip6 {
            Ipv6Addr::LOCALHOST.into()
        } else {
            Ipv4Addr::LOCALHOST.into()
        };
        let has_loopback =
            |networks: &Vec<IpNet>| networks.iter().any(|network| network.contains(&loopback));
        let (mut lists, mut on_loopback) = (Vec::new(), false);
        for gate in gates {
            let [wanted, excluded] =
                [false, true].map(|negated| networks(table, gate, Field::Destination, negated));
            on_loopback |= wanted.as_ref().is_none_or(has_loopback)
                && !excluded.as_ref().is_some_and(has_loopback);
            lists.push(wanted);
        }
        let lists = lists
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .filter(|lists| !lists.is_empty());
        Self {
            addresses: lists.map(|lists| lists.concat()),
            on_loopback,
        }
    }
}
