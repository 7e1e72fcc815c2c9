//! Sends a sweep's failures again, traced and all at once, so that each has a journey of its own.

use anyhow::Result;
use tracer_diagnose::journey::Exchange;
use tracer_model::node::Node;
use tracer_model::record::{Role, TrialResult};
use tracer_node::probe::ProbePlan;

use super::errand::{Errand, Outcome};
use super::senders::Senders;
use crate::interrupt::Interrupt;
use crate::live::prober::Pace;
use crate::live::rare_loss::BEFORE_RETRANSMISSION;
use crate::live::{NodeRun, Session, Settings};

/// How often one that passes is sent again before it counts as recovered.
const MORE_TRIES: usize = 7;
/// Failures that end differently may need different controls, and each set can take a second.
const MAX_CONTROLLED: usize = 3;

/// Gives an outcome for each errand, in their order.
pub async fn retrace(
    run: NodeRun,
    errands: &[Errand],
    settings: &Settings,
) -> Result<(Session, Vec<Outcome>)> {
    let mut session = run.start(settings)?;
    session.interrupt = Interrupt::on_signals()?;
    let baseline = session.survey.node.clone();
    let senders = Senders::new(&session.survey, BEFORE_RETRANSMISSION);
    let plans = Vec::from_iter(errands.iter().map(|errand| senders.usual(errand)));
    let mut outcomes = Vec::from_iter(plans.iter().map(|plan| {
        plan.as_ref().map_or_else(Outcome::default, |it| {
            senders.outcome(it, TrialResult::Unsent)
        })
    }));
    let tried = || {
        plans
            .iter()
            .zip(errands)
            .filter_map(|(plan, it)| Some((plan.as_ref()?, it)))
    };

    let firsts = tried().map(|(plan, _)| plan.clone()).collect();
    let mut seen = session.send(firsts, Pace::Together).await?;
    let passing =
        tried().filter(|(plan, errand)| failure(&seen, plan, errand, &baseline).is_none());
    let (sized, plain): (Vec<_>, Vec<_>) = passing.partition(|(_, errand)| errand.tests_size);
    let again = plain.iter().flat_map(|(plan, _)| {
        std::iter::repeat_n(
            ProbePlan {
                is_a_repeat: true,
                ..(*plan).clone()
            },
            MORE_TRIES,
        )
    });
    seen.extend(session.send(again.collect(), Pace::Together).await?);
    let mut narrow = Vec::new();
    for (plan, _) in sized {
        let direct = ProbePlan {
            role: Role::Endpoint,
            ..plan.clone()
        };
        let connected = session.send(vec![direct], Pace::Together).await?;
        if session.test_sizes(&plan.source, &connected).await? {
            narrow.push(plan.server);
        }
    }

    let mut controlled = Vec::new();
    for (plan, errand) in tried() {
        let Some(failed) = failure(&seen, plan, errand, &baseline) else {
            continue;
        };
        let fate = failed.fate(&baseline).outcome;
        if controlled.len() < MAX_CONTROLLED && !controlled.contains(&fate) {
            controlled.push(fate);
            session.send_controls(plan, failed).await?;
        }
    }
    session.survey_again()?;

    for ((outcome, plan), errand) in outcomes.iter_mut().zip(&plans).zip(errands) {
        let Some(plan) = plan
            .as_ref()
            .filter(|plan| tries(&seen, plan).next().is_some())
        else {
            continue;
        };
        outcome.result = match failure(&seen, plan, errand, &baseline) {
            _ if session
                .survey
                .node
                .has_lost(plan.source.netns.id, &baseline) =>
            {
                TrialResult::Outdated
            }
            Some(_) => TrialResult::Failed,
            None if narrow.contains(&plan.server) => TrialResult::TooLarge,
            None => TrialResult::Recovered,
        };
    }
    Ok((session, outcomes))
}

fn tries<'a>(seen: &'a [Exchange], plan: &ProbePlan) -> impl Iterator<Item = &'a Exchange> {
    let ends = (Some(plan.source.netns.id), plan.server);
    seen.iter()
        .filter(move |one| (one.origin, one.server) == ends)
}

fn failure<'a>(
    seen: &'a [Exchange],
    plan: &ProbePlan,
    errand: &Errand,
    node: &Node,
) -> Option<&'a Exchange> {
    tries(seen, plan).find(|one| {
        !one.response
            .as_ref()
            .is_some_and(|response| errand.is_satisfied_by(response))
            || one.failed_first_try(node).is_some()
    })
}
