//! Sends many probes at a steady rate, with nothing attached. It only names suspects: a trace
//! has the last word on each.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::{Interval, MissedTickBehavior, interval};
use tracer_model::record::{ProbeKind, Response, Role, TrialResult};
use tracer_node::probe::{ProbePlan, SMALL_ECHO};
use tracer_node::survey::{Focus, Survey};

use super::errand::{Errand, Outcome};
use super::senders::Senders;
use crate::interrupt::Interrupt;
use crate::live::rare_loss::BEFORE_RETRANSMISSION;
use crate::live::size::full_size;

const MAX_IN_FLIGHT: usize = 256;
/// Where more fail than this, chance is not the reason.
const MAX_RETRIED: usize = 64;
const RETRIES: usize = 2;
const ECHO_TIMEOUT: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Allowance {
    pub probes: usize,
    pub per_second: u32,
}

struct Sweeper<'a, F> {
    pace: Interval,
    left: usize,
    interrupt: &'a Interrupt,
    on_probe: F,
}

/// What each try of each plan got. A try that was not sent is left out.
type Responses = Vec<Vec<Response>>;

/// Gives an outcome for each errand, in their order. After an interrupt it sends no more.
pub async fn sweep(
    errands: &[Errand],
    focus: &Focus,
    allowance: Allowance,
    interrupt: &Interrupt,
    on_probe: impl Fn(),
) -> Result<Vec<Outcome>> {
    let survey = Survey::take(focus)?;
    let senders = Senders::new(&survey, BEFORE_RETRANSMISSION);
    let mut pace = interval(Duration::from_secs(1) / allowance.per_second.max(1));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut sweeper = Sweeper {
        pace,
        left: allowance.probes,
        interrupt,
        on_probe,
    };
    let plans = Vec::from_iter(errands.iter().map(|errand| senders.usual(errand)));
    let tries = plans
        .iter()
        .zip(errands)
        .map(|(plan, errand)| (plan.clone(), errand.tries));
    let firsts = sweeper.send(tries.collect()).await;
    let mut results = sweeper.judge(errands, &plans, &firsts, &senders).await;
    let sizes = errands
        .iter()
        .zip(&plans)
        .zip(&firsts)
        .map(|((errand, plan), first)| {
            let plan = plan.as_ref().filter(|_| errand.tests_size)?;
            Some((
                plan,
                full_size(
                    senders.namespace_of(plan)?,
                    plan.server.ip(),
                    first.first()?,
                )?,
            ))
        });
    for index in sweeper.too_large(sizes.collect()).await {
        results[index] = TrialResult::TooLarge;
    }
    let outcome = |(plan, result): (&Option<ProbePlan>, _)| {
        plan.as_ref()
            .map_or_else(Outcome::default, |plan| senders.outcome(plan, result))
    };
    Ok(plans.iter().zip(results).map(outcome).collect())
}

impl<F: Fn()> Sweeper<'_, F> {
    /// Tries each failure again, from its own pod and from another.
    async fn judge(
        &mut self,
        errands: &[Errand],
        plans: &[Option<ProbePlan>],
        firsts: &Responses,
        senders: &Senders<'_>,
    ) -> Vec<TrialResult> {
        let passes = |index: usize, responses: &[Response]| {
            responses
                .iter()
                .filter(|it| errands[index].is_satisfied_by(it))
                .count()
        };
        let all_pass = |index, responses: &[_]| {
            !responses.is_empty() && passes(index, responses) == responses.len()
        };
        let mut results = vec![TrialResult::Passed; errands.len()];
        let mut failed = Vec::new();
        for (index, responses) in firsts.iter().enumerate() {
            if responses.is_empty() {
                results[index] = TrialResult::Unsent;
            } else if !all_pass(index, responses) {
                failed.push(index);
            }
        }
        let again = failed.iter().enumerate().flat_map(|(rank, &index)| {
            let (errand, plan) = (&errands[index], plans[index].as_ref());
            let other = plan.and_then(|plan| senders.alternative(errand, plan));
            let own = plan.filter(|_| rank < MAX_RETRIED).cloned();
            [(own, RETRIES * errand.tries), (other, errand.tries)]
        });
        let seconds = self.send(again.collect()).await;
        for (&index, [own, other]) in failed.iter().zip(seconds.as_chunks().0) {
            let has_ever_passed = passes(index, &firsts[index]) + passes(index, own) > 0;
            results[index] = match (all_pass(index, own), all_pass(index, other)) {
                (true, _) => TrialResult::Recovered,
                (false, true) if !has_ever_passed => TrialResult::PassedFromAnother,
                _ => TrialResult::Failed,
            };
        }
        results
    }

    /// The positions of those whose server echoes a small packet, and never one of that size.
    async fn too_large(&mut self, sizes: Vec<Option<(&ProbePlan, u32)>>) -> Vec<usize> {
        let echo = |like: &ProbePlan, size| {
            let (kind, server) = (ProbeKind::Echo { size }, (like.server.ip(), 0).into());
            ProbePlan::new(Role::Size, &like.source, kind, server, ECHO_TIMEOUT)
        };
        let sized = sizes.iter().enumerate();
        let sized = Vec::from_iter(sized.filter_map(|(index, one)| Some((index, (*one)?))));
        let echoes = sized.iter().flat_map(|(_, (plan, full))| {
            [
                (Some(echo(plan, SMALL_ECHO)), 1),
                (Some(echo(plan, *full)), RETRIES),
            ]
        });
        let echoes = self.send(echoes.collect()).await;
        let judged = sized.iter().zip(echoes.as_chunks().0);
        let lost = judged.filter(|(_, [small, full])| {
            small[..] == [Response::Replied] && full[..] == [const { Response::Silence }; RETRIES]
        });
        lost.map(|((index, _), _)| *index).collect()
    }

    async fn send(&mut self, plans: Vec<(Option<ProbePlan>, usize)>) -> Responses {
        let mut responses = vec![Vec::new(); plans.len()];
        let tries = plans
            .into_iter()
            .enumerate()
            .flat_map(|(index, (plan, tries))| {
                std::iter::repeat_n(plan, tries)
                    .flatten()
                    .map(move |plan| (index, plan))
            });
        let tries = Vec::from_iter(tries.take(self.left));
        self.left -= tries.len();
        let paced = stream::unfold(
            (tries.into_iter(), &mut self.pace),
            async |(mut tries, pace)| {
                let next = tries.next()?;
                pace.tick().await;
                Some((next, (tries, pace)))
            },
        );
        let sent = paced
            .take_until(self.interrupt.wait())
            .map(async |(index, plan)| (index, plan.send_untraced().await))
            .buffer_unordered(MAX_IN_FLIGHT);
        // A socket that cannot be opened, as in a pod that has ended, sent nothing.
        sent.for_each(|(index, response)| {
            responses[index].extend(response);
            (self.on_probe)();
            std::future::ready(())
        })
        .await;
        responses
    }
}
