//! What each DNS server says of the same cluster name.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tracer_model::node::Node;
use tracer_model::record::{Answer, Role};
use tracer_model::text::{DnsName, sorted_set};

use crate::journey::Exchange;

/// An answer, without what may rightly vary: its order, and the addresses behind an outside name.
#[derive(PartialEq)]
enum Gist<'a> {
    NoSuchName,
    Alias(&'a DnsName),
    Addresses(BTreeSet<IpAddr>),
}

/// Two servers' answers to one question. `odd` denies the name, or else has the fewer on its side.
pub struct Disagreement<'a> {
    pub odd: &'a Exchange,
    pub other: &'a Exchange,
}

/// Counts only the servers that each said the same `times` or more, so that a name which changes
/// during the run is none.
pub fn disagreement<'a>(
    exchanges: &'a [Exchange],
    node: &Node,
    times: usize,
) -> Option<Disagreement<'a>> {
    let mut said = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for exchange in exchanges {
        // Through the Service, only a trace shows which server answered.
        let is_from_a_replica = exchange.role() == Some(Role::Endpoint)
            || (exchange.role() == Some(Role::Main) && exchange.is_translated());
        if let Some((question, gist)) = exchange.question().zip(gist(exchange, node))
            && is_from_a_replica
            && node.is_cluster_name(question.0)
        {
            let servers = said.entry(question).or_default();
            servers
                .entry(exchange.backend())
                .or_default()
                .push((gist, exchange));
        }
    }
    said.into_values().find_map(|servers| {
        let steady = servers.values().filter(|answers| {
            answers.len() >= times && answers.iter().all(|(gist, _)| *gist == answers[0].0)
        });
        let steady: Vec<_> = steady.map(|answers| &answers[0]).collect();
        let support = |gist: &Gist| steady.iter().filter(|(other, _)| other == gist).count();
        let is_a_services = |gist: &Gist| match gist {
            Gist::Addresses(all) => all
                .iter()
                .any(|one| node.service_ports_at(*one).next().is_some()),
            _ => false,
        };
        let (gist, odd) = (steady.iter()).min_by_key(|(gist, _)| {
            (
                *gist != Gist::NoSuchName,
                is_a_services(gist),
                support(gist),
            )
        })?;
        let (_, other) = steady.iter().find(|(other, _)| other != gist)?;
        Some(Disagreement { odd, other })
    })
}

fn gist<'a>(exchange: &'a Exchange, node: &Node) -> Option<Gist<'a>> {
    let answer = exchange.answer().filter(|answer| !answer.truncated)?;
    Some(match (&answer.alias, answer.code) {
        (Some(alias), _) if !node.is_cluster_name(alias) => Gist::Alias(alias),
        (_, Answer::NO_SUCH_NAME) => Gist::NoSuchName,
        (_, Answer::NO_ERROR) => Gist::Addresses(sorted_set(answer.addresses.iter().copied())),
        _ => return None,
    })
}
