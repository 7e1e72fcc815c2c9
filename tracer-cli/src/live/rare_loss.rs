//! Repeats the main probes, for the faults that spare most of them.

use std::time::Duration;

use anyhow::Result;
use tracer_diagnose::evidence::SLOW;
use tracer_diagnose::journey::Exchange;
use tracer_diagnose::ranking::TRIES_FOR_A_LONE_LOSS;
use tracer_model::net::{Direction, Protocol};
use tracer_model::node::Node;
use tracer_model::record::{Content, Effort, ProbeKind};
use tracer_node::probe::ProbePlan;

use super::prober::Pace;
use super::rounds::is_a_try_of;
use super::session::Session;

/// A loss of one in five spares them all in one run of 200.
const REPEATS: usize = 24;
/// Few enough at once to pass a small backlog or a rate limit's burst.
const BATCH: usize = 8;
/// TCP would hide a lost SYN by sending it again after a second.
pub const BEFORE_RETRANSMISSION: Duration = Duration::from_millis(900);

/// How often `main`, which is one of `mains`, is sent again in a run that meets no failure.
pub fn most_repeats(effort: Effort, main: &ProbePlan, mains: &[ProbePlan]) -> usize {
    if is_only_a_fallback(main, mains) {
        return 0;
    }
    let asked_for = effort.repeat.map_or(0, |(count, _)| count as usize);
    let is_unheard = matches!(main.kind, ProbeKind::Query(_) | ProbeKind::Connection);
    // The addresses of one name share them.
    let is_its_port = |other: &&ProbePlan| {
        (
            other.protocol(),
            other.server.port(),
            other.server.is_ipv4(),
        ) == (main.protocol(), main.server.port(), main.server.is_ipv4())
    };
    let share = REPEATS.div_ceil(mains.iter().filter(is_its_port).count().max(1));
    asked_for.max(if is_unheard { share } else { 0 })
}

/// DNS over TCP, where the look-up uses UDP. Each would tie up one of the server's few connections.
fn is_only_a_fallback(main: &ProbePlan, mains: &[ProbePlan]) -> bool {
    let is_a_query =
        |plan: &ProbePlan, protocol| plan.kind.query().is_some_and(|it| it.protocol == protocol);
    is_a_query(main, Protocol::Tcp) && mains.iter().any(|other| is_a_query(other, Protocol::Udp))
}

impl Session {
    /// Adds to `seen`.
    pub(super) async fn repeat(
        &mut self,
        mains: &[ProbePlan],
        effort: Effort,
        seen: &mut Vec<Exchange>,
    ) -> Result<()> {
        let node = self.survey.node.clone();
        let again = |main: &ProbePlan| ProbePlan {
            is_a_repeat: true,
            timeout: match main.protocol() {
                Protocol::Tcp => main.timeout.min(BEFORE_RETRANSMISSION),
                _ => main.timeout,
            },
            ..main.clone()
        };
        let (count, interval) = effort.repeat.unwrap_or_default();
        let repeated = Vec::from_iter(mains.iter().filter(|main| !is_only_a_fallback(main, mains)));
        let plans = (0..count)
            .flat_map(|_| repeated.iter().map(|main| again(main)))
            .collect();
        let pace = Pace::Repeating(interval / repeated.len().max(1) as u32);
        seen.extend(self.send(plans, pace).await?);

        for main in repeated {
            let wanted = most_repeats(effort, main, mains) - count as usize;
            // A direct probe that failed may be the one in five, and is excused if no other does.
            if self.has_a_main_failed(seen) || !can_be_repeated(main, seen, &node) {
                continue;
            }
            let mut sent = self.in_batches(&again(main), wanted).await?;
            // One loss that nothing here was seen to cause, or one slow answer, may be chance.
            let is_in_doubt = match self.failures(&sent)[..] {
                [] => has_a_slow_one(&sent, &node),
                [lost] => !lost.fate(&node).outcome.is_final(),
                _ => false,
            };
            if is_in_doubt {
                let more = self.in_batches(&again(main), TRIES_FOR_A_LONE_LOSS).await?;
                if more.len() == TRIES_FOR_A_LONE_LOSS && self.first_failure(&more).is_none() {
                    sent.retain(|one| one.fate(&node).outcome.is_success());
                }
                sent.extend(more);
            }
            seen.extend(sent);
        }
        Ok(())
    }

    /// It stops at the first batch with a failure, or with a slow answer.
    async fn in_batches(&mut self, plan: &ProbePlan, wanted: usize) -> Result<Vec<Exchange>> {
        let (wanted, mut sent) = (wanted.min(self.budget.spare()), Vec::new());
        for first in (0..wanted).step_by(BATCH) {
            let batch = self
                .send(
                    vec![plan.clone(); BATCH.min(wanted - first)],
                    Pace::UntilFailure,
                )
                .await?;
            let is_telling =
                self.first_failure(&batch).is_some() || has_a_slow_one(&batch, &self.survey.node);
            sent.extend(batch);
            if is_telling || self.interrupt.has_come() {
                break;
            }
        }
        Ok(sent)
    }
}

fn has_a_slow_one(exchanges: &[Exchange], node: &Node) -> bool {
    exchanges
        .iter()
        .any(|one| one.took(node).is_some_and(|took| took >= SLOW))
}

/// Not if its server heard of the first handshake, as when a promiscuous bridge doubles the SYN,
/// nor if a proxy took it, nor on a path so long that an answer could pass for a loss.
fn can_be_repeated(main: &ProbePlan, seen: &[Exchange], node: &Node) -> bool {
    let was_completed = |handshake: &Exchange| {
        let mut sent = handshake.going(Direction::Request);
        sent.any(|packet| packet.content().has_flag(Content::ACK) && !packet.is_refusal())
    };
    let mut earlier = seen.iter().filter(|one| is_a_try_of(one, main));
    main.protocol() == Protocol::Udp
        || earlier.all(|one| {
            one.proxy_by_the_client(node).is_none()
                && one
                    .took(node)
                    .is_none_or(|took| took < BEFORE_RETRANSMISSION / 2)
                && (main.kind != ProbeKind::Connection || !was_completed(one))
        })
}
