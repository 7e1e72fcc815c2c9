//! Talks to many agents at once, within the limits on connections and time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::conversation::{Conversation, Stopper, Testimony, Transport};
use super::spool::Spool;
use crate::fleet::absence::Absence;
use crate::fleet::progress::{Progress, say};
use crate::fleet::protocol::{Order, Task};
use crate::interrupt::Interrupt;

/// Failures of exec, with not one success, after which the other nodes are not tried.
const GIVE_UP_AFTER: usize = 64;
/// A node probes from up to this many pods, one after the other.
const SOURCES: u32 = 2;

/// By node.
pub type Outcomes<T = Testimony> = BTreeMap<String, Result<T, Absence>>;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Exec streams open at one time.
    pub connections: usize,
    /// For each step on one node.
    pub deadline: Duration,
}

pub struct Errand {
    pub agent: Result<String, Absence>,
    pub order: Order,
}

pub struct Campaign<'a, T> {
    transport: &'a T,
    spool: &'a Spool,
    interrupt: &'a Interrupt,
    limits: Limits,
    /// How often exec has failed, until it first works.
    failures: Cell<Option<usize>>,
}

/// Agents that are attached and streaming. Dropping it hangs up on them.
#[derive(Default)]
pub struct Watchers {
    /// Those that never attached, or have ended since.
    pub ended: Outcomes,
    stoppers: Vec<(String, Stopper)>,
    streams: JoinSet<(String, Result<Testimony, Absence>)>,
}

impl<'a, T: Transport> Campaign<'a, T> {
    pub fn new(
        transport: &'a T,
        spool: &'a Spool,
        interrupt: &'a Interrupt,
        limits: Limits,
    ) -> Self {
        Self {
            transport,
            spool,
            interrupt,
            limits,
            failures: Cell::new(Some(0)),
        }
    }

    /// Returns once each has attached or failed. There may be no more errands than connections.
    pub async fn arm(&self, errands: &[Errand]) -> Watchers {
        let (lanes, deadline) = (self.limits.connections, self.limits.deadline);
        let armed = self.each("arming", errands, lanes, deadline, Conversation::armed);
        let mut watchers = Watchers::default();
        for (node, outcome) in armed.await {
            match outcome {
                Ok(conversation) => {
                    let stopper = conversation.stopper.clone();
                    watchers.stoppers.push((node.clone(), stopper));
                    let stream = async { (node, conversation.finish().await) };
                    watchers.streams.spawn(stream);
                }
                Err(absence) => drop(watchers.ended.insert(node, Err(absence))),
            }
        }
        watchers
    }

    /// Runs errands that end by themselves, on the connections that `watchers` leave free.
    pub async fn ask(
        &self,
        activity: &'static str,
        errands: &[Errand],
        watchers: &Watchers,
    ) -> Outcomes {
        let lanes = self.limits.connections - watchers.count();
        let longest = errands.iter().map(|one| own_time(&one.order.task)).max();
        let deadline = self.limits.deadline + longest.unwrap_or_default();
        self.each(activity, errands, lanes, deadline, Conversation::finish)
            .await
    }

    /// An interrupt does not cut this short, since the report needs these captures.
    pub async fn disarm(&self, mut watchers: Watchers) -> Outcomes {
        let (deadline, total) = (self.limits.deadline, watchers.count());
        let mut outcomes = watchers.ended;
        for (node, stopper) in watchers.stoppers {
            stopper.stop();
            outcomes.entry(node).or_insert(Err(Absence::Slow(deadline)));
        }
        let progress = Progress::start("collecting from", total);
        let collect = async {
            while let Some(ended) = watchers.streams.join_next().await {
                outcomes.extend(ended);
                progress.show(total - watchers.streams.len(), total);
            }
        };
        let _ = timeout(deadline, collect).await;
        outcomes
    }

    async fn each<U>(
        &self,
        activity: &'static str,
        errands: &[Errand],
        lanes: usize,
        deadline: Duration,
        carry_on: impl AsyncFn(Conversation) -> Result<U, Absence>,
    ) -> Outcomes<U> {
        let attempt = async |errand: &Errand| {
            let work = async { carry_on(self.begin(errand).await?).await };
            let outcome = timeout(deadline, work).await;
            let outcome = outcome.unwrap_or(Err(Absence::Slow(deadline)));
            (errand.order.node.clone(), outcome)
        };
        let attempts = stream::iter(errands).map(attempt).buffer_unordered(lanes);
        let mut attempts = pin!(attempts.take_until(self.interrupt.wait()));
        let (progress, mut outcomes) = (Progress::start(activity, errands.len()), Outcomes::new());
        while let Some((node, outcome)) = attempts.next().await {
            outcomes.insert(node, outcome);
            progress.show(outcomes.len(), errands.len());
        }
        for errand in errands {
            let entry = outcomes.entry(errand.order.node.clone());
            entry.or_insert(Err(Absence::Interrupted));
        }
        outcomes
    }

    async fn begin(&self, errand: &Errand) -> Result<Conversation, Absence> {
        let pod = errand.agent.clone()?;
        // Where the tunnel to the kubelets is down, every node would cost a time-out.
        if self.failures.get() >= Some(GIVE_UP_AFTER) {
            return Err(Absence::NotTried);
        }
        let role = match errand.order.task {
            Task::Doctor => "doctor",
            Task::Probe { .. } => "probe",
            Task::Watch { .. } => "watch",
            Task::Recall => "recent",
        };
        let slot = self.spool.slot(&errand.order.node, role);
        // The API server accepts an exec before it has reached the kubelet, so only the agent's
        // greeting shows that exec works.
        let greeted = async {
            let link = self.transport.open(&pod).await?;
            Conversation::begin(link, &errand.order, slot).await
        };
        let patience = self.limits.deadline / 2;
        let outcome = timeout(patience, greeted).await.unwrap_or_else(|_| {
            let patience = humantime::format_duration(patience);
            Err(Absence::Unreachable(format!("no answer in {patience}")))
        });
        let has_failed = outcome.as_ref().is_err_and(Absence::is_of_exec);
        let failures = self.failures.get().filter(|_| has_failed);
        self.failures.set(failures.map(|so_far| so_far + 1));
        outcome
    }
}

impl Watchers {
    pub fn count(&self) -> usize {
        self.streams.len()
    }

    /// Says so as each one drops out, and returns when none is left.
    pub async fn outlast(&mut self) {
        while let Some(Ok((node, outcome))) = self.streams.join_next().await {
            say(&match &outcome {
                Ok(_) => format!("{node} has stopped watching: its capture is full"),
                Err(absence) => format!("{node} has stopped watching: {absence}"),
            });
            self.ended.insert(node, outcome);
        }
    }
}

/// The time that the operator's own options add to a task.
fn own_time(task: &Task) -> Duration {
    let Task::Probe {
        effort, tracing, ..
    } = task
    else {
        return Duration::ZERO;
    };
    let repeats = effort.repeat.map(|(count, interval)| interval * count);
    (repeats.unwrap_or_default() + tracing.timeout) * SOURCES
}
