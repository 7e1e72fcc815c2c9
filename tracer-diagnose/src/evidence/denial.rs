//! A policy's denial, whichever engine made it: whose traffic, which way, and by which policies.

use std::net::SocketAddr;

use tracer_model::net::{DNS_PORT, Direction, Tuple};
use tracer_model::netfilter::{Field, Policy, Purpose, Rule, SetLookUp, Trail, Verdict};
use tracer_model::node::{Namespace, Node};
use tracer_model::text::{Text, joined, text};

use super::case::Case;
use super::controller;

const MAX_SETS: usize = 4;

pub struct Denial {
    /// As the engine saw them.
    pub tuple: Tuple,
    pub is_egress: Option<bool>,
    pub policies: Vec<Policy>,
    /// One of them forbids it. Otherwise none allows it.
    pub is_explicit: bool,
    pub evidence: Vec<Text>,
}

impl<'a> Case<'a> {
    /// By an engine that writes rules.
    pub(crate) fn denial_by_rule(&self) -> Option<Denial> {
        let (rule, tuple) = (self.dropping_rule()?, self.last()?.headers.tuple);
        let is_a_policys = match rule.purpose {
            _ if self.was_queued_for_nobody() => false,
            Some(purpose) => purpose == Purpose::DeniesIngress,
            None => controller::is_policy_chain(&rule.table, &rule.chain) && !rule.matches_invalid,
        };
        let trail = is_a_policys.then(|| self.trail().unwrap_or_default())?;
        if controller::guards_the_node(&trail.chains) {
            return None;
        }
        let is_egress = self.is_denied_egress(rule, tuple, &trail);
        // That the pod is in its own selector's set tells nothing.
        let own_end = is_egress.map(|egress| {
            if egress {
                Field::Source
            } else {
                Field::Destination
            }
        });
        let is_of_the_peer = |one: &&SetLookUp| own_end.is_none_or(|own| one.key != [own]);
        let look_ups = trail
            .selecting
            .iter()
            .filter(|_| rule.verdict != Some(Verdict::Queue));
        let look_ups = look_ups.chain(&trail.missed).filter(is_of_the_peer);
        Some(Denial {
            tuple,
            is_egress,
            is_explicit: self.here()?.rules.policy_of(rule).is_some(),
            evidence: self.set_evidence(look_ups),
            policies: trail.policies,
        })
    }

    /// The kernel drops such a packet, unless the rule says `bypass`.
    pub(crate) fn was_queued_for_nobody(&self) -> bool {
        let has_no_reader = |node: &Node| {
            self.last()
                .and_then(|last| node.namespace(last.netns))
                .is_some_and(|here| here.has_unread_queues)
        };
        self.dropping_rule()
            .is_some_and(|rule| rule.verdict == Some(Verdict::Queue))
            && has_no_reader(self.node)
            && has_no_reader(self.baseline)
    }

    fn is_denied_egress(&self, rule: &Rule, tuple: Tuple, trail: &Trail) -> Option<bool> {
        let [sender, receiver] =
            [tuple.source, tuple.destination].map(|end| self.node.pod_at(end.ip()));
        // kube-router has one chain for both of a pod's directions, and names the pod there.
        let comment = rule.comment.as_deref().unwrap_or_default();
        let is_named = |pod: &Namespace| {
            let as_it_was = pod
                .name
                .parts()
                .map(|(namespace, name)| format!("name:{name} namespace: {namespace}"));
            as_it_was.is_some_and(|it| comment.ends_with(&it))
                || comment.starts_with(&format!("{} ", pod.name))
        };
        // A queue takes the packets of the pods that some policy selects.
        let is_selected = |end| (trail.selecting.iter()).any(|one| one.is_held && one.key == [end]);
        let by_name = controller::is_for_egress(&rule.chain);
        let by_purpose = (rule.purpose == Some(Purpose::DeniesIngress)).then_some(false);
        by_name.or(by_purpose).or(match (sender, receiver) {
            (Some(_), None) => Some(true),
            (None, Some(_)) => Some(false),
            _ if sender.is_some_and(is_named) => Some(true),
            _ if receiver.is_some_and(is_named) => Some(false),
            // The rule for sources comes first, so this one is reached only if that did not match.
            _ => is_selected(Field::Destination).then_some(false),
        })
    }

    /// A sentence for each of the first few look-ups of the dropped packet.
    pub(crate) fn set_evidence<'l>(
        &self,
        look_ups: impl Iterator<Item = &'l SetLookUp>,
    ) -> Vec<Text> {
        let Some(tuple) = self.last().map(|last| last.outermost()) else {
            return Vec::new();
        };
        let value = |field: &Field| match field {
            Field::Source => Some(text!("{}", tuple.source.ip())),
            Field::Destination => Some(text!("{}", tuple.destination.ip())),
            Field::SourcePort => Some(text!("port {}", tuple.source.port())),
            Field::DestinationPort => Some(text!("port {}", tuple.destination.port())),
            _ => None,
        };
        let mut lines = Vec::new();
        for look_up in look_ups.filter(|one| one.key.iter().any(|field| value(field).is_some())) {
            let line = text!(
                "Set {}{} {} {}.",
                look_up.set,
                look_up
                    .policy
                    .as_ref()
                    .map(|policy| text!(", of {policy},")),
                if look_up.is_held { "holds" } else { "lacks" },
                joined(look_up.key.iter().filter_map(value), " with ")
            );
            if lines.len() < MAX_SETS && !lines.contains(&line) {
                lines.push(line);
            }
        }
        lines
    }

    /// What a policy would have to allow for the denied packet to pass.
    pub(crate) fn allowance(&self, denial: &Denial) -> Text {
        let (node, tuple) = (self.node, denial.tuple);
        let port = self.served_port(tuple);
        let (way, peer) = match denial.is_egress {
            Some(true) => ("egress to", tuple.destination),
            Some(false) => ("ingress from", tuple.source),
            None => {
                return text!(
                    "both pods' policies must allow {port}/{}",
                    self.exchange.protocol
                );
            }
        };
        let own = node
            .host
            .links
            .iter()
            .find(|link| link.has_address(peer.ip()));
        let who = match (node.pod_at(peer.ip()), own) {
            (Some(pod), _) => text!("{}", pod.name),
            (_, Some(link)) => text!(
                "{}, by an ipBlock: it is the node's own address on {}{}, so no pod selector takes it",
                peer.ip(),
                link.name,
                (port == DNS_PORT && self.is_to_a_cache())
                    .then_some(", where the node-local DNS cache listens")
            ),
            _ if node.is_pod_address(peer.ip()) => text!("the pod at {}", peer.ip()),
            _ => text!("{}", peer.ip()),
        };
        let dialled: SocketAddr = self.exchange.server;
        let past_the_service = (dialled.port() != port).then(|| {
            text!(
                ". Policies see the pod's port, not the Service's {}",
                dialled.port()
            )
        });
        text!(
            "a policy must allow {port}/{} for {way} {who}{past_the_service}",
            self.exchange.protocol
        )
    }

    pub(crate) fn served_port(&self, tuple: Tuple) -> u16 {
        match self.direction() {
            Direction::Request => tuple.destination.port(),
            Direction::Reply => tuple.source.port(),
        }
    }
}
