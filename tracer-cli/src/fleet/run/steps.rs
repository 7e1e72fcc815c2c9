//! Carries out a plan. The order of its steps is what lets a watch's silence count as loss.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tracer_model::capture::Writer;
use tracer_model::text::{HostName, Text, count, text};
use tracer_report::redact;

use super::absences::require_an_answer;
use super::captures::{Capture, Replies};
use super::dispatcher::{Assignment, Dispatcher, Watchers};
use super::plan::Plan;
use super::spool::{Spool, make_empty_directory};
use crate::fleet::absence::Absence;
use crate::fleet::api::{Agents, Cluster, Exec};
use crate::fleet::manifest::Installation;
use crate::fleet::progress::say;
use crate::fleet::protocol::Order;
use crate::fleet::transport::Transport;
use crate::interrupt::Interrupt;
use crate::live::until;

const CLIENTS_CAPTURE: &str = "cluster.capture";

pub struct FleetRun {
    pub plan: Plan,
    spool: Spool,
    redacted_in: Option<PathBuf>,
}

impl FleetRun {
    /// The captures are kept if `write` names a directory. With `redact`, no original gets there.
    pub fn new(plan: Plan, write: Option<&Path>, redact: bool) -> Result<Self> {
        let redacted_in = write.filter(|_| redact);
        redacted_in.map(make_empty_directory).transpose()?;
        let expected = plan.clients.len() + plan.receivers.len();
        Ok(Self {
            plan,
            spool: Spool::new(write.filter(|_| !redact), expected)?,
            redacted_in: redacted_in.map(Path::to_owned),
        })
    }

    pub async fn gather(
        &self,
        cluster: &Cluster,
        installation: &Installation,
        interrupt: &Interrupt,
    ) -> Result<Vec<Capture>> {
        let Self { plan, spool, .. } = self;
        let agents = cluster.agents(installation, &plan.nodes).await?;
        let exec = Exec::new(cluster, &installation.namespace);
        let dispatcher = Dispatcher::new(&exec, spool, interrupt, plan.limits);
        let replies = match &plan.request.question {
            question if question.sends_probes() => probe(plan, &dispatcher, agents).await,
            question if question.is_a_watch() => watch(plan, &dispatcher, agents, interrupt).await,
            _ => {
                let all = assignments(&plan.clients, &agents, |node| plan.main_order(node));
                Replies {
                    answers: dispatcher.ask("reading", &all, &Watchers::default()).await,
                    ..Replies::default()
                }
            }
        };
        require_an_answer(&replies.answers, &installation.namespace)?;
        Ok(Capture::all(plan, replies))
    }

    /// Completes the directory of `--write`, and returns the paths of the redacted captures.
    pub fn save(&self, captures: &[Capture]) -> Result<Vec<PathBuf>> {
        if let (Spool::Kept(directory), [own, ..]) = (&self.spool, captures) {
            own.write_to(Writer::create(&directory.join(CLIENTS_CAPTURE))?)?;
        }
        let Some(directory) = &self.redacted_in else {
            return Ok(Vec::new());
        };
        // The usual names are those of nodes.
        let copy = |(capture, number): (&Capture, usize)| {
            let path = directory.join(format!("{number}.capture"));
            let writer = redact::writer(Writer::create(&path)?)?;
            capture.write_to(writer).map(|()| path)
        };
        captures.iter().zip(1..).map(copy).collect()
    }
}

async fn probe(
    plan: &Plan,
    dispatcher: &Dispatcher<'_, impl Transport>,
    mut agents: Agents,
) -> Replies {
    let receivers = assignments(&plan.receivers, &agents, |node| plan.receivers_order(node));
    let watchers = dispatcher.arm(&receivers).await;
    for (node, outcome) in &watchers.ended {
        // Without eBPF a node cannot watch but can still probe. Other failures would only recur.
        if let Err(absence) = outcome
            && !matches!(absence, Absence::Failed(_))
        {
            agents.insert(node.clone(), Err(absence.clone()));
        }
    }
    let clients = assignments(&plan.clients, &agents, |node| plan.main_order(node));
    let answers = dispatcher.ask("probing from", &clients, &watchers).await;
    let mut watches = dispatcher.disarm(watchers).await;
    for outcome in watches.values_mut() {
        if outcome.as_ref().is_ok_and(|reply| reply.is_full) {
            *outcome = Err(Absence::Failed(text!(
                "it saw too much traffic to watch to the end"
            )));
        }
    }
    Replies { answers, watches }
}

async fn watch(
    plan: &Plan,
    dispatcher: &Dispatcher<'_, impl Transport>,
    agents: Agents,
    interrupt: &Interrupt,
) -> Replies {
    let all = assignments(plan.involved(), &agents, |node| plan.main_order(node));
    let mut watchers = dispatcher.arm(&all).await;
    if watchers.count() > 0 {
        let (topic, duration) = (
            Text::from(&plan.request.question.topic),
            plan.request.duration,
        );
        let nodes = count(watchers.count(), "node");
        say(&format!("watching {topic} on {nodes}, {}", until(duration)));
        let end = tokio::time::timeout(duration.unwrap_or(Duration::MAX), watchers.outlast());
        interrupt.unless(end).await;
    }
    Replies {
        answers: dispatcher.disarm(watchers).await,
        ..Replies::default()
    }
}

fn assignments<'a>(
    nodes: impl IntoIterator<Item = &'a HostName>,
    agents: &Agents,
    order: impl Fn(&HostName) -> Order,
) -> Vec<Assignment> {
    let assignment = |node: &HostName| Assignment {
        agent: agents.get(node).cloned().unwrap_or(Err(Absence::NoAgent)),
        order: order(node),
    };
    nodes.into_iter().map(assignment).collect()
}
