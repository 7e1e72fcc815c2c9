//! Carries out a plan.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc::Sender;
use tracer_model::capture::Writer;
use tracer_model::record::{Method, Topic};
use tracer_model::text::{HostName, count};
use tracer_report::redact;

use super::absences::require_an_answer;
use super::audit::Audit;
use super::captures::{Capture, Gathered};
use super::dispatcher::{Dispatcher, Watchers};
use super::plan::Plan;
use super::probing::{Replies, assignments, probe};
use super::spool::{Spool, make_empty_directory};
use crate::fleet::api::{Agents, Cluster, Exec};
use crate::fleet::bulletin::Bulletin;
use crate::fleet::manifest::Installation;
use crate::fleet::progress::say;
use crate::fleet::transport::Transport;
use crate::interrupt::Interrupt;
use crate::live::{until, what_is_followed};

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
        let expected = match plan.request.question.topic {
            Topic::Cluster => 0,
            _ => plan.clients.len() + plan.receivers.len(),
        };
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
        bulletins: Sender<(HostName, Bulletin)>,
    ) -> Result<Vec<Capture>> {
        let Self { plan, spool, .. } = self;
        let mut agents = cluster.agents(installation, &plan.nodes).await?;
        let exec = Exec::new(cluster, &installation.namespace);
        let mut dispatcher = Dispatcher::new(&exec, spool, interrupt, plan.limits);
        dispatcher.bulletins = Some(bulletins);
        let (question, namespace) = (&plan.request.question, &installation.namespace);
        let is_a_probe = matches!(question.method, Method::Probe(_));
        if is_a_probe && question.topic == Topic::Cluster {
            let audit = Audit::new(
                cluster,
                plan,
                &dispatcher,
                agents,
                interrupt,
                Gathered::default(),
            );
            return Ok(audit.check(namespace).await?.into_captures(plan));
        }
        let clients = plan.clients.iter().map(|node| plan.main_order(node));
        let replies = if question.sends_probes() {
            let receivers = plan
                .receivers
                .iter()
                .map(|node| plan.receivers_order(node, question));
            probe(&dispatcher, &mut agents, receivers, clients).await
        } else if question.is_a_watch() {
            watch(plan, &dispatcher, &agents, interrupt).await
        } else {
            let all = assignments(&agents, clients);
            Replies {
                answers: dispatcher.ask("reading", &all, &Watchers::default()).await,
                ..Replies::default()
            }
        };
        require_an_answer(&replies.answers, namespace)?;
        let gathered = Gathered::of(plan, replies);
        let audit = Audit::new(cluster, plan, &dispatcher, agents, interrupt, gathered);
        Ok(audit.complete().await.into_captures(plan))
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

async fn watch(
    plan: &Plan,
    dispatcher: &Dispatcher<'_, impl Transport>,
    agents: &Agents,
    interrupt: &Interrupt,
) -> Replies {
    let all = assignments(agents, plan.involved().map(|node| plan.main_order(node)));
    let mut watchers = dispatcher.arm(&all).await;
    if watchers.count() > 0 {
        let (topic, duration) = (
            what_is_followed(&plan.request.question.topic),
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
