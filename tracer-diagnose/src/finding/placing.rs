//! Starts a finding from the evidence that it rests on.

use tracer_model::node::Node;
use tracer_model::text::{HostName, ServiceName, Text};

use super::cause::Cause;
use super::{Confidence, DecidingRule, Finding, Fix, Place, Subject};
use crate::evidence::{Case, Transit, controller};
use crate::journey::Outcome;

impl Finding {
    /// One that rests on the node's state alone.
    pub fn on_node(node: &Node, cause: &'static Cause, summary: Text) -> Self {
        Self::at(node.name(), cause, summary)
    }

    /// One that rests on the API's objects alone.
    pub fn of_service(service: &ServiceName, cause: &'static Cause, summary: Text) -> Self {
        Self {
            service: Some(service.clone()),
            ..Self::at(&HostName::default(), cause, summary)
        }
    }

    pub fn at(node: &HostName, cause: &'static Cause, summary: Text) -> Self {
        Self {
            cause,
            confidence: Confidence::Likely,
            summary,
            service: None,
            services: Vec::new(),
            gist: None,
            place: Place {
                node: node.clone(),
                ..Place::default()
            },
            rule: None,
            policies: Vec::new(),
            evidence: Vec::new(),
            fix: Fix::default(),
            count: 0,
            affected: Vec::new(),
            clients_on: Vec::new(),
            exchange: None,
            subject: Subject::Place,
            ends: None,
        }
    }
}

impl Case<'_> {
    /// A proven finding, placed where the packet was last seen.
    pub(crate) fn finding(&self, cause: &'static Cause, summary: Text) -> Finding {
        let mut finding = Finding::on_node(self.node, cause, summary);
        (finding.confidence, finding.count) = (Confidence::Proven, 1);
        finding.exchange = self.index();
        finding.service = self
            .node
            .service_name(self.exchange.protocol, self.exchange.server)
            .cloned();
        finding.ends = Some((self.exchange.client.ip(), self.exchange.backend().ip()));
        finding.place.direction = Some(self.direction());
        let last = match self.fate.outcome {
            Outcome::Refused => self.exchange.request().map(|request| request.last()),
            _ => (self.fate.packet)
                .and_then(|packet| packet.last_visit().iter().rfind(|event| event.device != 0))
                .or(self.last()),
        };
        if let Some(event) = last {
            let link = self.node.link(event.netns, event.device);
            finding.place.interface = link.map(|link| link.name.clone());
            finding = finding.in_pod(self.node.pod(event.netns));
        }
        finding.place.hook = self.decision().and_then(|decision| decision.hook);
        finding
    }

    /// The same, naming the rule that dropped the packet.
    pub(crate) fn finding_by_rule(&self, cause: &'static Cause, summary: Text) -> Finding {
        Finding {
            rule: self.decision().and_then(DecidingRule::of),
            ..self.finding(cause, summary)
        }
    }

    /// The same, naming that rule only if kube-proxy wrote it.
    pub(crate) fn finding_by_kube_proxy(&self, cause: &'static Cause, summary: Text) -> Finding {
        match self.dropping_rule().is_some_and(controller::is_kube_proxys) {
            true => self.finding_by_rule(cause, summary),
            false => self.finding(cause, summary),
        }
    }
}

impl Transit<'_> {
    /// A proven finding, placed where the packet left.
    pub(crate) fn finding(&self, cause: &'static Cause, summary: Text) -> Finding {
        let mut finding = Finding::at(&self.from.name, cause, summary);
        (finding.confidence, finding.place.direction) = (Confidence::Proven, Some(self.direction));
        finding.ends = Some((self.visit.client.ip(), self.visit.backend.ip()));
        (finding.on_interface(&self.out.interface)).about(Subject::Direction(self.direction))
    }
}
