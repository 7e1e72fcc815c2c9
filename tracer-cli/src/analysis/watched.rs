//! The report of a watch. Each exchange is judged as it ends and then forgotten, but for one
//! example of each fault, so memory stays flat.

use std::sync::Arc;

use super::{Analysis, Observer, Sample, headline};
use crate::diagnose::{Case, Cause, Finding, Findings, count};
use crate::journey::{Exchange, Outcome};
use crate::node::Node;
use crate::report::{ExchangeReport, Report};

const NS_PER_MS: u64 = 1_000_000;
/// How long after its last event an exchange can still gain one.
const SETTLE_NS: u64 = 100 * NS_PER_MS;
/// When the watch ends, a request younger than this may simply be on its way.
const PATIENCE_AT_THE_END_NS: u64 = 1000 * NS_PER_MS;
/// A stream of datagrams never settles, so it is judged in pieces.
const MAX_PACKETS: usize = 32;
const HEALTHY_EXAMPLES: u64 = 2;

#[derive(Default)]
pub(super) struct Watched {
    findings: Findings,
    examples: Report,
    succeeded: u64,
    failed: u64,
    unjudged: u64,
    wants_survey: bool,
    pub observer: Option<Box<dyn Observer>>,
}

impl Analysis {
    /// A failure waits to be judged against the node as it was afterwards.
    pub fn wants_survey(&self) -> bool {
        self.watched.wants_survey
    }

    pub(super) fn has_waited(exchange: &Exchange, now_ns: u64) -> bool {
        now_ns.saturating_sub(exchange.started_ns) >= PATIENCE_AT_THE_END_NS
    }

    pub(super) fn judge_finished(&mut self) -> Vec<Finding> {
        let (node, now) = (self.node.clone(), self.clock_ns);
        let timeout_ns = self.question.timeout_ms.saturating_mul(NS_PER_MS);
        let mut wants_survey = false;
        let finished = self.assembler.close(|exchange| {
            let is_overdue = now.saturating_sub(exchange.started_ns) >= timeout_ns;
            let is_settled = now.saturating_sub(exchange.last_event_ns()) >= SETTLE_NS;
            let is_long = exchange.packets.len() >= MAX_PACKETS;
            if !is_overdue && !is_settled && !is_long {
                return false;
            }
            exchange.drop_copies(&node);
            let outcome = exchange.fate(&node).outcome;
            let is_over = is_overdue
                || outcome.is_final()
                || exchange.is_midstream
                || (is_long && outcome.is_success());
            let needs_survey =
                is_over && !outcome.is_success() && node.taken_ns < exchange.started_ns;
            wants_survey |= needs_survey;
            // While it waits, a busy flow must not grow.
            exchange.packets.truncate(MAX_PACKETS);
            is_over && !needs_survey
        });
        self.watched.wants_survey = wants_survey;
        let (baseline, scope) = (self.baseline(), &self.assembler.scope);
        if let Some(witness) = &mut self.witness {
            witness.take(finished, &node, &baseline, now);
            return Vec::new();
        }
        let wanted = finished
            .iter()
            .filter(|exchange| scope.has_name(exchange.question().map(|(name, _)| name)));
        wanted
            .filter_map(|exchange| {
                self.watched
                    .judge(exchange, &node, &baseline, &mut self.sample)
            })
            .collect()
    }

    pub(super) fn finish_watch(&mut self, report: &mut Report) {
        let (node, baseline) = (self.node.clone(), self.baseline());
        for mut exchange in self.assembler.close(|_| true) {
            exchange.drop_copies(&node);
            let outcome = exchange.fate(&node).outcome;
            let has_waited = Self::has_waited(&exchange, self.clock_ns);
            let is_over = outcome.is_final()
                || outcome.is_success()
                || exchange.is_midstream
                || (has_waited && self.has_ended);
            if is_over
                && self
                    .assembler
                    .scope
                    .has_name(exchange.question().map(|(name, _)| name))
            {
                self.watched
                    .judge(&exchange, &node, &baseline, &mut self.sample);
            }
        }
        let Watched {
            findings,
            examples,
            succeeded,
            failed,
            unjudged,
            ..
        } = std::mem::take(&mut self.watched);
        (report.findings, report.exchanges, report.backends) =
            (findings.ranked(), examples.exchanges, examples.backends);
        if unjudged > 0 {
            report.notes.push(format!(
                "{} could not be judged: events were lost, or a proxy in the pod answered.",
                count(unjudged, "exchange")
            ));
        }
        headline::of_watch(report, &self.question, succeeded, failed);
    }
}

impl Watched {
    fn judge(
        &mut self,
        exchange: &Exchange,
        node: &Arc<Node>,
        baseline: &Arc<Node>,
        sample: &mut Option<Sample>,
    ) -> Option<Finding> {
        if exchange.is_overheard(node) {
            return None;
        }
        let case = Case::new(exchange, node, baseline, &[]);
        let finding = case.diagnose();
        let is_doubtful =
            exchange.is_lossy && !matches!(case.fate.outcome, Outcome::Answered | Outcome::Dropped);
        if is_doubtful
            || finding
                .as_ref()
                .is_some_and(|finding| finding.cause == Cause::InterceptedByProxy)
        {
            self.unjudged += 1;
            return None;
        }
        if let Some(observer) = &mut self.observer {
            observer.judged(&case, finding.as_ref(), [baseline, node]);
        }
        if let Some(sample) = sample {
            sample.offer(&case, finding.as_ref());
        }
        if !exchange.is_midstream {
            self.examples
                .count_for_backend(exchange.backend(), case.fate.outcome.is_success());
        }
        let Some(finding) = finding else {
            self.succeeded += u64::from(!exchange.is_midstream);
            if self.succeeded <= HEALTHY_EXAMPLES && !exchange.is_midstream {
                self.examples.exchanges.push(ExchangeReport::new(&case));
            }
            return None;
        };
        self.failed += 1;
        let new = self
            .findings
            .add(Finding {
                exchange: Some(self.examples.exchanges.len()),
                count: 1,
                ..finding
            })?
            .clone();
        self.examples.exchanges.push(ExchangeReport::new(&case));
        Some(new)
    }
}
