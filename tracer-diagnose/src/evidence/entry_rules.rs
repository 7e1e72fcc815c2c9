//! What the rules did to a packet before it was routed: its mark, and its new destination.

use std::net::SocketAddr;

use tracer_model::net::{Direction, Hook};
use tracer_model::netfilter::{ConntrackState, PacketFacts, Rule, Step};
use tracer_model::node::Namespace;
use tracer_model::record::Event;

use super::case::Case;

/// Those of portmap and of CRI-O, in iptables and then in nftables.
const HOST_PORT_CHAINS: [&str; 3] = ["CNI-DN-", "CRIO-HP-", "KUBE-HP-"];
const HOST_PORT_TABLES: [&str; 2] = ["cni_hostport", "crio-hostports"];

pub fn is_for_a_host_port(rule: &Rule) -> bool {
    HOST_PORT_TABLES.contains(&&*rule.table)
        || (HOST_PORT_CHAINS.iter()).any(|prefix| rule.chain.starts_with(prefix))
}

/// The steps that may have changed a packet that was first seen in `here` as `entry`.
pub fn changes_on_entry(here: &Namespace, entry: &Event) -> Vec<(Rule, Step)> {
    let (hook, facts) = facts_on_entry(here, entry);
    here.rules.walk(hook, &facts).changes
}

pub fn facts_on_entry(here: &Namespace, entry: &Event) -> (Hook, PacketFacts) {
    let is_request = entry.direction == Direction::Request;
    let tuple = (entry.translation().filter(|_| is_request))
        .map_or(entry.outermost(), |(original, _)| original);
    let input = entry.came_in_by();
    let name = |index| here.routing_link(index).map(|link| link.name.clone());
    let facts = PacketFacts {
        input: input.and_then(name),
        mark: input.map(|_| entry.mark),
        state: Some(match is_request {
            true => ConntrackState::New,
            false => ConntrackState::Established,
        }),
        source_is_local: Some(here.owns(tuple.source.ip())),
        destination_is_local: Some(here.takes_as_its_own(tuple.destination.ip())),
        ..PacketFacts::new(entry.headers.protocol, tuple)
    };
    (input.map_or(Hook::Output, |_| Hook::Prerouting), facts)
}

/// Whether a DNAT to one of `targets` gives `backend`. Port 0 leaves the port as it is.
pub fn translates_to(targets: &[SocketAddr], backend: SocketAddr) -> bool {
    let mut targets = targets.iter();
    targets.any(|one| one.ip() == backend.ip() && [0, backend.port()].contains(&one.port()))
}

impl<'a> Case<'a> {
    /// The request as the node's rules first met it.
    pub(crate) fn entry_to_the_node(&self) -> Option<&'a Event> {
        let mut events = self.exchange.request()?.events().iter();
        events.find(|event| event.netns == self.node.host.id && event.tunnel.is_none())
    }

    /// The node's rule that gave the request its backend.
    pub(crate) fn translating_rule(&self) -> Option<Rule> {
        let (entry, backend) = (self.entry_to_the_node()?, self.exchange.backend());
        let changes =
            (self.exchange.is_translated()).then(|| changes_on_entry(&self.node.host, entry))?;
        changes.into_iter().find_map(|(rule, step)| match step {
            Step::Dnat(targets) if translates_to(&targets, backend) => Some(rule),
            _ => None,
        })
    }
}
