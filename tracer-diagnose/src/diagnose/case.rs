//! One exchange, with everything that is known around it.

use std::cell::OnceCell;
use std::net::SocketAddr;

use tracer_model::net::Direction;
use tracer_model::node::{Link, Namespace, Node};
use tracer_model::record::{Content, Event, IcmpError, Loss, LossKind, Response, Role};

use super::cause::Cause;
use super::causes;
use super::decision::Decision;
use super::finding::{Confidence, DecidingRule, Finding};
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

    /// Why the exchange failed, or `None` if it did not.
    pub fn diagnose(&self) -> Option<Finding> {
        let finding = causes::explain(self)?;
        let rests_on_absence = !self.fate.outcome.is_final();
        if self.exchange.is_lossy && rests_on_absence {
            let doubt =
                "Events were lost meanwhile, so the packet may have gone further than was seen.";
            return Some(
                finding
                    .at_most(Confidence::Possible)
                    .evidence([doubt.to_owned()]),
            );
        }
        Some(finding.likely_unless(
            self.fate.outcome != Outcome::Unseen || self.exchange.response.is_none(),
        ))
    }

    /// A reply came that the client can use, or none was due.
    pub fn is_served(&self) -> bool {
        self.fate.outcome.is_success() && causes::dns_server::what_is_wrong(self).is_none()
    }

    pub(super) fn of(&self, other: &'a Exchange) -> Self {
        Self::new(other, self.node, self.baseline, self.others)
    }

    /// The last sighting of the packet that shows the fate.
    pub(super) fn last(&self) -> Option<&'a Event> {
        Some(self.fate.packet?.last())
    }

    pub(super) fn here(&self) -> Option<&'a Namespace> {
        self.node.namespace(self.last()?.netns)
    }

    pub(super) fn link(&self) -> Option<&'a Link> {
        self.here()?.link(self.last()?.device)
    }

    pub(super) fn is_on_the_node(&self) -> bool {
        self.last()
            .is_some_and(|event| event.netns == self.node.host.id)
    }

    pub(super) fn loss(&self) -> Option<&'a Loss> {
        self.fate
            .packet?
            .loss()
            .filter(|_| self.fate.outcome == Outcome::Dropped)
    }

    pub(super) fn lost_to(&self, kind: LossKind) -> bool {
        self.loss().is_some_and(|loss| loss.kind() == kind)
    }

    /// Which way the packet that failed was going. A refusal is about the request.
    pub(super) fn direction(&self) -> Direction {
        let failed = self
            .fate
            .packet
            .filter(|_| self.fate.outcome != Outcome::Refused);
        failed.map_or(Direction::Request, |packet| packet.direction())
    }

    /// The ICMP error that came back, and its sender.
    pub(super) fn icmp_error(&self) -> Option<(IcmpError, std::net::IpAddr)> {
        match *self.fate.packet?.content() {
            Content::Error { from, error } => Some((error, from)),
            _ => None,
        }
    }

    pub(super) fn errno(&self) -> Option<i32> {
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

    pub(super) fn with_role(&self, role: Role) -> impl Iterator<Item = &'a Exchange> + use<'a> {
        self.others
            .iter()
            .filter(move |other| other.role() == Some(role))
    }

    pub(super) fn succeeded(&self, other: &Exchange) -> bool {
        other.fate(self.node).outcome.is_success()
    }

    pub(super) fn client_name(&self) -> String {
        self.exchange.source_name(self.node)
    }

    /// An address with the Service or pod that it belongs to.
    pub(super) fn describe(&self, address: SocketAddr) -> String {
        let of_pod = || self.node.pod_at(address.ip()).map(|pod| pod.name.as_str());
        match self
            .node
            .service_name(self.exchange.protocol, address)
            .or_else(of_pod)
        {
            Some(name) => format!("{address} ({name})"),
            None => address.to_string(),
        }
    }

    /// A proven finding, placed where the packet was last seen.
    pub(super) fn finding(&self, cause: Cause, summary: String) -> Finding {
        let mut finding = Finding::on_node(self.node, cause, summary);
        finding.confidence = Confidence::Proven;
        finding.count = 1;
        finding.exchange = self
            .others
            .iter()
            .position(|other| std::ptr::eq(other, self.exchange));
        finding.place.direction = Some(self.direction());
        let last = match self.fate.outcome {
            Outcome::Refused => self.exchange.request().map(|request| request.last()),
            _ => self
                .fate
                .packet
                .and_then(|packet| packet.last_visit().iter().rfind(|event| event.device != 0))
                .or(self.last()),
        };
        if let Some(event) = last {
            finding.place.pod = self.node.pod(event.netns).map(|pod| pod.name.clone());
            finding.place.interface = self
                .node
                .link(event.netns, event.device)
                .map(|link| link.name.clone());
        }
        finding.place.hook = self.decision().and_then(|decision| decision.hook);
        finding
    }

    /// The same, naming the rule that dropped the packet.
    pub(super) fn finding_by_rule(&self, cause: Cause, summary: String) -> Finding {
        let rule = self.decision().and_then(|decision| {
            Some(DecidingRule::new(
                decision.rule.as_ref()?,
                decision.inferred,
            ))
        });
        Finding {
            rule,
            ..self.finding(cause, summary)
        }
    }
}
