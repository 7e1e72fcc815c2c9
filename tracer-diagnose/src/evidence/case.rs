//! One exchange, with everything that is known around it.

use std::cell::OnceCell;
use std::net::{IpAddr, SocketAddr};

use tracer_model::net::{Direction, Hook};
use tracer_model::netfilter::{ConntrackState, Rule};
use tracer_model::node::{Link, Namespace, Node};
use tracer_model::record::{
    Content, Dialogue, Event, IcmpError, Loss, LossKind, Response, Role, Stage,
};
use tracer_model::text::{HostName, Text, text};

use super::decision::Decision;
use crate::journey::{Exchange, Fate, Outcome};

pub struct Case<'a> {
    pub exchange: &'a Exchange,
    pub fate: Fate<'a>,
    pub node: &'a Node,
    /// The node as the run began, against which counters are read.
    pub baseline: &'a Node,
    /// The rest of the run, where the control probes are.
    pub others: &'a [Exchange],
    decision: OnceCell<Option<Decision>>,
}

/// The probes of one run, with the node before and after them.
pub struct ProbeRun<'a> {
    pub exchanges: &'a [Exchange],
    /// The addresses that the operator asked about.
    pub services: Vec<IpAddr>,
    pub baseline: &'a Node,
    pub node: &'a Node,
}

impl<'a> Case<'a> {
    pub fn new(
        exchange: &'a Exchange,
        node: &'a Node,
        baseline: &'a Node,
        others: &'a [Exchange],
    ) -> Self {
        Self {
            exchange,
            fate: exchange.fate(node),
            node,
            baseline,
            others,
            decision: OnceCell::new(),
        }
    }

    /// A reply came that the client can use, or none was due.
    pub fn is_served(&self) -> bool {
        let is_refused =
            |dialogue: &Dialogue| dialogue.stage > Stage::Open && !dialogue.is_served();
        self.fate.outcome.is_success()
            && self.flaw_in_the_answer().is_none()
            && !self.exchange.dialogue().is_some_and(is_refused)
    }

    /// Its place among the others.
    pub(crate) fn index(&self) -> Option<usize> {
        (self.others.iter()).position(|other| std::ptr::eq(other, self.exchange))
    }

    pub(crate) fn of(&self, other: &'a Exchange) -> Self {
        Self::new(other, self.node, self.baseline, self.others)
    }

    /// The last sighting of the packet that shows the fate.
    pub(crate) fn last(&self) -> Option<&'a Event> {
        Some(self.fate.packet?.last())
    }

    pub(crate) fn here(&self) -> Option<&'a Namespace> {
        self.node.namespace(self.last()?.netns)
    }

    pub(crate) fn link(&self) -> Option<&'a Link> {
        self.here()?.link(self.last()?.device)
    }

    pub(crate) fn is_on_the_node(&self) -> bool {
        self.last()
            .is_some_and(|event| event.netns == self.node.host.id)
    }

    pub(crate) fn loss(&self) -> Option<&'a Loss> {
        self.fate
            .packet?
            .loss()
            .filter(|_| self.fate.outcome == Outcome::Dropped)
    }

    pub(crate) fn lost_to(&self, kind: LossKind) -> bool {
        self.loss().is_some_and(|loss| loss.kind() == kind)
    }

    /// Which way the packet that failed was going. A refusal is about the request.
    pub(crate) fn direction(&self) -> Direction {
        let failed = self
            .fate
            .packet
            .filter(|_| self.fate.outcome != Outcome::Refused);
        failed.map_or(Direction::Request, |packet| packet.direction())
    }

    /// The ICMP error that came back, and its sender.
    pub(crate) fn icmp_error(&self) -> Option<(IcmpError, IpAddr)> {
        match *self.fate.packet?.content() {
            Content::Error { from, error } => Some((error, from)),
            _ => None,
        }
    }

    pub(crate) fn errno(&self) -> Option<i32> {
        if let Some(Response::Failed { errno }) = self.exchange.response {
            Some(errno)
        } else {
            None
        }
    }

    /// The rule that dropped the packet, if netfilter did.
    pub fn decision(&self) -> Option<&Decision> {
        self.decision.get_or_init(|| Decision::find(self)).as_ref()
    }

    pub(crate) fn dropping_rule(&self) -> Option<&Rule> {
        self.decision()?.rule.as_ref()
    }

    /// A rule has started to drop an open connection. Dropping invalid segments is routine.
    pub(crate) fn was_cut_by_a_rule(&self) -> bool {
        let (Some(packet), Some(decision)) = (self.fate.packet, self.decision()) else {
            return false;
        };
        let is_before_conntrack =
            matches!(decision.hook, Some(Hook::Ingress | Hook::Egress)) || !self.is_on_the_node();
        let is_of_a_live_connection = match &packet.last().conntrack {
            // A late ACK of a connection that conntrack has forgotten passes for a new one.
            Some(entry) => entry.state != ConntrackState::New || packet.is_substantial(),
            None => is_before_conntrack && packet.is_substantial(),
        };
        let suspects = || decision.rule.iter().chain(&decision.suspects);
        is_of_a_live_connection && suspects().any(|rule| !rule.matches_invalid)
    }

    /// One of netfilter's own hooks on the node dropped the packet.
    pub(crate) fn was_dropped_by_no_rule(&self) -> bool {
        self.is_on_the_node() && self.decision().is_some_and(Decision::has_no_rule)
    }

    /// The probe's pod was connected when the run began, and is not now.
    pub fn has_lost_its_client(&self) -> bool {
        (self.exchange.origin).is_some_and(|pod| self.node.has_lost(pod, self.baseline))
    }

    pub(crate) fn client_pod(&self) -> Option<&'a Namespace> {
        self.node.pod(self.exchange.origin?)
    }

    pub(crate) fn with_role(&self, role: Role) -> impl Iterator<Item = &'a Exchange> + use<'a> {
        self.others
            .iter()
            .filter(move |other| other.role() == Some(role))
    }

    pub(crate) fn succeeded(&self, other: &Exchange) -> bool {
        other.fate(self.node).outcome.is_success()
    }

    pub(crate) fn client_name(&self) -> HostName {
        self.exchange.source_name(self.node)
    }

    /// An address with the Service or pod that it belongs to.
    pub(crate) fn describe(&self, address: SocketAddr) -> Text {
        let of_pod = || {
            self.node
                .pod_at(address.ip())
                .map(|pod| Text::from(&pod.name))
        };
        match self
            .node
            .service_name(self.exchange.protocol, address)
            .map(Text::from)
            .or_else(of_pod)
        {
            Some(name) => text!("{address} ({name})"),
            None => text!("{address}"),
        }
    }
}
