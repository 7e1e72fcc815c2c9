//! What a watch remembers of the exchanges that it has judged: counts, and an example of each fault.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use tracer_model::net::{Direction, Protocol};
use tracer_model::node::{NetnsId, Node};
use tracer_model::record::{Answer, LossKind, Point, Scope};
use tracer_model::text::text;

use super::strays::Strays;
use super::traffic::Traffic;
use super::{Observer, Sample};
use crate::evidence::{Case, History};
use crate::finding::{Confidence, Finding, Trait};
use crate::journey::{Exchange, Outcome};
use crate::ranking::Findings;
use crate::report::{ExchangeReport, Report};

const HEALTHY_EXAMPLES: u64 = 2;
/// Against one snapshot, this many failures are each diagnosed. A flood of them is not.
const DIAGNOSED_IN_FULL: usize = 64;
const MAX_REMEMBERED: usize = 4096;
const MAX_PORTS_TO_TRACE: usize = 16;

/// The node at three moments.
pub struct Views<'a> {
    pub baseline: &'a Arc<Node>,
    pub previous: &'a Arc<Node>,
    pub current: &'a Arc<Node>,
}

/// Failures that agree in all of this have the same cause.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    ends: (Protocol, Option<NetnsId>, SocketAddr, SocketAddr),
    outcome: (Outcome, Option<u16>, bool),
    place: Option<(Direction, NetnsId, u32, Option<LossKind>, usize)>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub findings: Findings,
    pub examples: Report,
    pub succeeded: u64,
    pub failed: u64,
    pub unjudged: u64,
    pub fragmented: u64,
    pub strays: Strays,
    pub history: History,
    /// Only in a watch of every connection.
    pub traffic: Option<Traffic>,
    /// How many queries were answered NXDOMAIN.
    pub denied: u64,
    pub wants_depth: bool,
    /// Of the servers whose packets a rule has lately begun to drop.
    pub ports_to_trace: Vec<u16>,
    pub observer: Option<Box<dyn Observer>>,
    remembered: HashMap<Likeness, Arc<Finding>>,
    diagnosed: usize,
}

impl Tally {
    pub fn forget_diagnoses(&mut self) {
        (self.remembered, self.diagnosed) = Default::default();
        self.traffic.iter_mut().for_each(Traffic::forget_names);
    }

    /// Returns the finding if it is news.
    pub fn judge(
        &mut self,
        exchange: &Exchange,
        views: &Views,
        scope: &Scope,
        sample: &mut Option<Sample>,
    ) -> Option<Finding> {
        let case = Case::new(exchange, views.current, views.baseline, &[]);
        let is_success = case.fate.outcome.is_success();
        if is_success && exchange.is_fragmented() {
            self.fragmented += 1;
            return None;
        }
        let is_served = case.is_served();
        if self.strays.take(&case, is_served, scope) {
            return None;
        }
        if self
            .traffic
            .as_mut()
            .is_some_and(|it| it.excuses(&case, is_served, scope))
        {
            return None;
        }
        let finding = self.diagnose(&case, views);
        let finding = (case
            .in_the_light_of(&self.history, finding.as_deref())
            .map(Arc::new))
        .or(finding);
        self.history.learn(&case);
        if let Some(traffic) = self
            .traffic
            .as_mut()
            .filter(|_| exchange.is_midstream && finding.is_none())
        {
            traffic.count_a_scare(&case);
            return None;
        }
        let is_unfounded = |finding: &Arc<Finding>| match is_success {
            true => finding.cause.is(Trait::Inconclusive),
            false => !is_trustworthy(&case, views),
        };
        if finding.as_ref().is_some_and(is_unfounded) {
            self.unjudged += 1;
            return None;
        }
        let finding =
            finding.or_else(|| self.traffic.as_mut()?.recurring_loss(&case).map(Arc::new));
        if let Some(observer) = &mut self.observer {
            observer.judged(&case, finding.as_deref(), [views.baseline, views.current]);
        }
        let affected = match &mut self.traffic {
            Some(traffic) => traffic.count(&case, finding.is_some())?,
            None if exchange.is_midstream => Vec::new(),
            None => {
                self.examples
                    .count_for_backend(exchange.backend(), is_served);
                Vec::new()
            }
        };
        let as_met = |finding: &Finding| Finding {
            count: 1,
            affected: affected.clone(),
            ..finding.clone()
        };
        if let Some(sample) = sample {
            sample.offer(&case, finding.as_deref().map(as_met).as_ref());
        }
        let Some(finding) = finding else {
            self.succeeded += u64::from(!exchange.is_midstream);
            self.denied += u64::from(exchange.response_code() == Some(Answer::NO_SUCH_NAME));
            if self.succeeded <= HEALTHY_EXAMPLES && !exchange.is_midstream {
                self.examples.exchanges.push(ExchangeReport::new(&case));
            }
            return None;
        };
        self.failed += 1;
        if let Some(has_hurt_another) = self.findings.count_again(&finding, &affected) {
            return has_hurt_another.then(|| as_met(&finding));
        }
        let is_pinned = finding.rule.is_some() && finding.confidence == Confidence::Proven;
        let is_about_rules = finding.cause.is_any(&[Trait::ByARule, Trait::Unexplained]);
        if is_about_rules && case.decision().is_some() {
            self.wants_depth |= !is_pinned;
            self.ports_to_trace
                .extend([exchange.server.port(), exchange.backend().port()]);
            self.ports_to_trace
                .drain(..self.ports_to_trace.len().saturating_sub(MAX_PORTS_TO_TRACE));
        }
        let example = Some(self.examples.exchanges.len());
        let new = self.findings.add(Finding {
            exchange: example,
            ..as_met(&finding)
        })?;
        let new = Finding {
            affected,
            ..new.clone()
        };
        self.examples.exchanges.push(ExchangeReport::new(&case));
        Some(new)
    }

    fn diagnose(&mut self, case: &Case, views: &Views) -> Option<Arc<Finding>> {
        let likeness = (self.diagnosed >= DIAGNOSED_IN_FULL && !case.exchange.is_midstream)
            .then(|| Likeness::of(case));
        if let Some(known) = likeness
            .as_ref()
            .and_then(|likeness| self.remembered.get(likeness))
        {
            return Some(known.clone());
        }
        let finding = case.diagnose()?;
        let finding = Arc::new(before_a_change(&finding, case, views).unwrap_or(finding));
        self.diagnosed += 1;
        if let Some(likeness) = likeness.filter(|_| self.remembered.len() < MAX_REMEMBERED) {
            self.remembered.insert(likeness, finding.clone());
        }
        Some(finding)
    }
}

impl Likeness {
    fn of(case: &Case) -> Self {
        let exchange = case.exchange;
        let place = case.fate.packet.map(|packet| {
            let (last, kind) = (packet.last(), packet.loss().map(|loss| loss.kind()));
            (
                last.direction,
                last.netns,
                last.device,
                kind,
                packet.events().len(),
            )
        });
        Self {
            ends: (
                exchange.protocol,
                exchange.origin,
                exchange.server,
                exchange.backend(),
            ),
            outcome: (
                case.fate.outcome,
                exchange.response_code(),
                exchange.is_lossy,
            ),
            place,
        }
    }
}

/// The node is read after a failure, by when the rule or setting behind it may have gone.
fn before_a_change(unexplained: &Finding, case: &Case, views: &Views) -> Option<Finding> {
    let cause = unexplained.cause;
    let is_vague = unexplained.rule.is_none()
        && (cause.is(Trait::ByARule) || cause.is(Trait::Unexplained) && cause.is(Trait::Symptom));
    if !is_vague || Arc::ptr_eq(views.previous, views.current) {
        return None;
    }
    let then = Case::new(case.exchange, views.previous, views.baseline, &[]).diagnose()?;
    let evidence = text!("This is by the node as it was before the failure. It has changed since.");
    let is_a_setting = then.rule.is_some() || then.cause.is(Trait::BySetting);
    is_a_setting.then(|| then.at_most(Confidence::Likely).evidence([evidence]))
}

/// Whether a failure is what it looks like, and not a gap in what was seen.
fn is_trustworthy(case: &Case, views: &Views) -> bool {
    let (exchange, node) = (case.exchange, views.current);
    let Some(packet) = case.fate.packet else {
        return false;
    };
    let last = packet.last();
    // A copy, or a reply that came late, can be dropped while the exchange is fine.
    let is_plainly_dropped = case.fate.outcome == Outcome::Reset
        || packet.loss().is_some_and(|loss| {
            loss.kind() == LossKind::Netfilter
                || (last.direction == Direction::Request && loss.kind() != LossKind::OtherHost)
        });
    let mut events = exchange.packets.iter().flat_map(|packet| packet.events());
    let is_all_there = events.all(|event| {
        let is_on_a_device = matches!(event.point, Point::Transmit | Point::Receive);
        node.namespace(event.netns)
            .is_some_and(|here| !is_on_a_device || here.link(event.device).is_some())
    });
    // The programs look into a new pod only once the node has been read again.
    let has_entered_a_new_pod = last.point == Point::Transmit
        && node
            .link(last.netns, last.device)
            .and_then(|link| link.pod)
            .is_some_and(|pod| views.previous.pod(pod).is_none());
    // A pod loses its address a moment before its link.
    let is_client_there = (exchange.origin.and_then(|id| node.pod(id))).is_none_or(|pod| {
        pod.routable_addresses().next().is_some() || exchange.client.ip().is_loopback()
    });
    (!exchange.is_lossy || is_plainly_dropped)
        && is_all_there
        && is_client_there
        && !has_entered_a_new_pod
}
