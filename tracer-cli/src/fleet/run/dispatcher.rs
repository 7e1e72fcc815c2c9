//! Talks to many agents at once, within the limits on connections and time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::Sender;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};
use tracer_model::record::Method;
use tracer_model::text::HostName;

use super::conversation::{Conversation, Reply, Stopper};
use super::spool::Spool;
use crate::fleet::absence::Absence;
use crate::fleet::bulletin::Bulletin;
use crate::fleet::progress::{Progress, say};
use crate::fleet::protocol::{Order, Task};
use crate::fleet::transport::Transport;
use crate::interrupt::Interrupt;

/// Failures of exec, with not one success, after which the other nodes are not tried.
const GIVE_UP_AFTER: usize = 64;
/// A node probes from up to this many pods, one after the other.
const SOURCES: u32 = 2;
/// For the probes of an interrupted sweep that are under way.
const WIND_DOWN: Duration = Duration::from_secs(3);
const REDRAW: Duration = Duration::from_millis(100);

/// By node.
pub type Outcomes<T = Reply> = BTreeMap<HostName, Result<T, Absence>>;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Exec streams open at one time.
    pub connections: usize,
    /// For each step on one node.
    pub deadline: Duration,
}

pub struct Assignment {
    pub agent: Result<String, Absence>,
    pub order: Order,
}

pub struct Dispatcher<'a, T> {
    transport: &'a T,
    spool: &'a Spool,
    interrupt: &'a Interrupt,
    limits: Limits,
    /// How often exec has failed, until it first works.
    failures: Cell<Option<usize>>,
    /// Goes into the names of captures, since a node may give several of one kind.
    pub round: Cell<usize>,
    probes: Arc<AtomicUsize>,
    /// Where the watches' bulletins go, with the node of each. They are dropped if it is full.
    pub bulletins: Option<Sender<(HostName, Bulletin)>>,
}

/// Agents that are attached and streaming. Dropping it hangs up on them.
#[derive(Default)]
pub struct Watchers {
    /// Those that never attached, or have ended since.
    pub ended: Outcomes,
    stoppers: Vec<(HostName, Stopper)>,
    streams: JoinSet<(HostName, Result<Reply, Absence>)>,
}

impl<'a, T: Transport> Dispatcher<'a, T> {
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
            round: Cell::new(0),
            probes: Arc::default(),
            bulletins: None,
        }
    }

    /// Returns once each has attached or failed. There may be no more assignments than connections.
    pub async fn arm(&self, assignments: &[Assignment]) -> Watchers {
        let (lanes, deadline) = (self.limits.connections, self.limits.deadline);
        let until_armed = async |_: &_, conversation: Conversation| conversation.armed().await;
        let armed = self.each("arming", assignments, lanes, deadline, until_armed);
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

    /// Runs assignments that end by themselves, on the connections that `watchers` leave free.
    pub async fn ask(
        &self,
        activity: &'static str,
        assignments: &[Assignment],
        watchers: &Watchers,
    ) -> Outcomes {
        self.ask_for(activity, assignments, watchers, |_, reply| reply)
            .await
    }

    /// The same, keeping only what `keep` makes of each reply as it comes.
    pub async fn ask_for<U>(
        &self,
        activity: &'static str,
        assignments: &[Assignment],
        watchers: &Watchers,
        keep: impl Fn(&HostName, Reply) -> U,
    ) -> Outcomes<U> {
        let lanes = self.limits.connections - watchers.count();
        let longest = assignments.iter().map(|one| own_time(&one.order)).max();
        let deadline = self.limits.deadline + longest.unwrap_or_default();
        let finish = async |order: &Order, conversation: Conversation| {
            let stopper = conversation.stopper.clone();
            let mut finished = pin!(conversation.finish());
            if is_a_sweep(order) {
                match self.interrupt.unless(&mut finished).await {
                    Some(reply) => return Ok(keep(&order.node, reply?)),
                    None => stopper.stop(),
                }
            }
            Ok(keep(&order.node, finished.await?))
        };
        self.each(activity, assignments, lanes, deadline, finish)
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
        assignments: &[Assignment],
        lanes: usize,
        deadline: Duration,
        carry_on: impl AsyncFn(&Order, Conversation) -> Result<U, Absence>,
    ) -> Outcomes<U> {
        let attempt = async |assignment: &Assignment| {
            let work = async { carry_on(&assignment.order, self.begin(assignment).await?).await };
            let outcome = timeout(deadline, work).await;
            let outcome = outcome.unwrap_or(Err(Absence::Slow(deadline)));
            (assignment.order.node.clone(), outcome)
        };
        let attempts = stream::iter(assignments)
            .take_until(self.interrupt.wait())
            .map(attempt)
            .buffer_unordered(lanes);
        let given_up = async {
            self.interrupt.wait().await;
            if assignments.iter().any(|one| is_a_sweep(&one.order)) {
                sleep(WIND_DOWN).await;
            }
        };
        let mut attempts = pin!(attempts.take_until(given_up));
        let (progress, mut outcomes) = (
            Progress::start(activity, assignments.len()),
            Outcomes::new(),
        );
        let (planned, mut ticks) = (
            assignments.iter().map(|it| first_tries(&it.order)).sum(),
            interval(REDRAW),
        );
        self.probes.store(0, Ordering::Relaxed);
        loop {
            tokio::select! {
                ended = attempts.next() => match ended {
                    Some((node, outcome)) => drop(outcomes.insert(node, outcome)),
                    None => break,
                },
                _ = ticks.tick(), if progress.is_live() => {}
            }
            match planned {
                0 => progress.show(outcomes.len(), assignments.len()),
                _ => progress.show_probes(self.probes.load(Ordering::Relaxed), planned),
            }
        }
        for assignment in assignments {
            let entry = outcomes.entry(assignment.order.node.clone());
            entry.or_insert(Err(Absence::Interrupted));
        }
        outcomes
    }

    async fn begin(&self, assignment: &Assignment) -> Result<Conversation, Absence> {
        let pod = assignment.agent.clone()?;
        // Where the tunnel to the kubelets is down, every node would cost a time-out.
        if self.failures.get() >= Some(GIVE_UP_AFTER) {
            return Err(Absence::NotTried);
        }
        let question = &assignment.order.question;
        let role = match question.method {
            Method::Probe(_) if question.is_about_the_node() => "doctor",
            Method::Probe(_) => "probe",
            Method::Watch => "watch",
            Method::Recall => "recent",
        };
        let role = match self.round.get() {
            0 => role.to_owned(),
            round => format!("trace-{round}.{role}"),
        };
        let slot = self.spool.slot(&assignment.order.node, &role);
        // The API server accepts an exec before it has reached the kubelet, so only the agent's
        // greeting shows that exec works.
        let greeted = async {
            let link = self.transport.open(&pod).await?;
            Conversation::begin(link, &assignment.order, slot).await
        };
        let patience = self.limits.deadline / 2;
        let outcome = timeout(patience, greeted).await;
        let outcome = outcome.unwrap_or(Err(Absence::Silent(patience)));
        let has_failed = outcome.as_ref().is_err_and(Absence::is_of_exec);
        let failures = self.failures.get().filter(|_| has_failed);
        self.failures.set(failures.map(|so_far| so_far + 1));
        let mut conversation = outcome?;
        conversation.probes = Arc::clone(&self.probes);
        if let Some(bulletins) = self.bulletins.clone() {
            let node = assignment.order.node.clone();
            conversation.on_bulletin =
                Box::new(move |bulletin| drop(bulletins.try_send((node.clone(), bulletin))));
        }
        Ok(conversation)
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

/// The time that the operator's own options add to a step.
fn own_time(order: &Order) -> Duration {
    if let Task::Sweep(_, allowance) = &order.task {
        return Duration::from_secs(1)
            .mul_f64(allowance.probes as f64 / f64::from(allowance.per_second));
    }
    let question = &order.question;
    let repeats = question
        .effort()
        .repeat
        .map(|(count, interval)| interval * count);
    (repeats.unwrap_or_default() + question.timeout()) * SOURCES
}

/// What it has so far is worth having.
fn is_a_sweep(order: &Order) -> bool {
    matches!(order.task, Task::Sweep(..))
}

fn first_tries(order: &Order) -> usize {
    match &order.task {
        Task::Sweep(errands, _) => errands.iter().map(|errand| errand.tries).sum(),
        _ => 0,
    }
}
