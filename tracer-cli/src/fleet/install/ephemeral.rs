//! Agents for one run. While it lasts its client keeps changing an annotation on their DaemonSet,
//! which is how `uninstall` tells them from those of a killed run. No two clocks are compared.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tracer_model::text::{Quote, list};

use super::uninstall::Removal;
use super::{Installation, POLL, namespace, openshift, rights, unique_name};
use crate::fleet::api::Cluster;
use crate::fleet::manifest::{self, AgentSet, Choices, EPHEMERAL_LABEL, NAME};
use crate::fleet::progress::say;
use crate::interrupt::Interrupt;

const HEARTBEAT_ANNOTATION: &str = "nettrace/heartbeat";
const HEARTBEAT: Duration = Duration::from_secs(2);
/// A run that is silent for this long has ended.
const SILENCE: Duration = Duration::from_secs(10);

impl Installation {
    /// A broken cluster can take for ever to delete a namespace, and that must not block the next
    /// run, so each has its own.
    pub fn ephemeral(namespace: Option<&str>) -> Self {
        let name = unique_name(NAME);
        Self {
            namespace: namespace.unwrap_or(&name).to_owned(),
            name,
        }
    }

    /// A role cannot name a new namespace beforehand. So that nobody needs the right to exec in
    /// every namespace, a user who lacks it has the run in the usual one.
    pub async fn where_allowed(mut self, cluster: &Cluster) -> Result<Self> {
        let is_allowed = async |namespace| {
            rights::may_exec(cluster, namespace).await
                && rights::may_on_daemon_sets(cluster, "create", namespace).await
        };
        if is_allowed(&self.namespace).await {
            return Ok(self);
        }
        let is_named = self.namespace != self.name;
        if !is_named && is_allowed(NAME).await {
            self.namespace = NAME.to_owned();
            return Ok(self);
        }
        let place = match is_named {
            true => format!("namespace {}", self.namespace),
            false => format!("a new namespace or in {NAME}"),
        };
        bail!(
            "--ephemeral takes the rights to create daemonsets and to use pods/exec, and you do \
             not have both in {place}; name a namespace where you do with -n, or ask for the roles \
             nettrace-ask and nettrace-install"
        )
    }

    /// Starts the agents, does `work`, and asks for their removal.
    pub async fn around<T>(
        &self,
        cluster: &Cluster,
        choices: &Choices,
        interrupt: &Interrupt,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        say(&format!(
            "installing agents in namespace {}",
            self.namespace
        ));
        let run = async {
            let mut agents = self.create_for_one_run(cluster, choices).await?;
            let started = interrupt.unless(self.settle(cluster, &mut agents)).await;
            started.context("interrupted")??.require_pods()?;
            work.await
        };
        let outcome = tokio::select! {
            outcome = run => outcome,
            never = self.beat(cluster) => match never {},
        };
        // A failure here must not change the verdict's exit status.
        if let Err(error) = self.clean_up(cluster).await {
            say(&format!(
                "nettrace: {error:#}; `nettrace fleet uninstall -n {}` removes what is left",
                self.namespace
            ));
        }
        outcome
    }

    async fn create_for_one_run(&self, cluster: &Cluster, choices: &Choices) -> Result<AgentSet> {
        let mut namespace = manifest::namespace(&self.namespace)?;
        let mut agents = choices.applied_to(manifest::agents(&self.name)?)?;
        for labels in [namespace.labels_mut(), agents.labels_mut()] {
            labels.insert(EPHEMERAL_LABEL.into(), "true".into());
        }
        let annotations = agents.annotations_mut();
        annotations.insert(HEARTBEAT_ANNOTATION.into(), "0".into());
        namespace::provide(cluster, namespace).await?;
        self.grant_if_needed(cluster, choices, &mut agents).await?;
        self.create(cluster, &agents).await.map(|()| agents)
    }

    async fn beat(&self, cluster: &Cluster) -> Infallible {
        let mut beats = 0_u64;
        loop {
            sleep(HEARTBEAT).await;
            beats += 1;
            let patch =
                json!({"metadata": {"annotations": {HEARTBEAT_ANNOTATION: beats.to_string()}}});
            // The next beat makes up for one that fails.
            let _ = timeout(SILENCE / 2, self.patch(cluster, patch)).await;
        }
    }

    async fn clean_up(&self, cluster: &Cluster) -> Result<()> {
        let mut removal = Removal::default();
        removal.removed.extend(self.delete(cluster).await?);
        openshift::revoke(cluster, &self.namespace, Some(&self.name), &mut removal).await?;
        let found = namespace::find(cluster, &self.namespace).await?;
        if let Some(found) = found.filter(namespace::is_for_one_run) {
            namespace::remove(cluster, &found, &mut removal).await?;
        }
        if !removal.removed.is_empty() {
            let removed = list(removal.removed.iter().map(Quote::of));
            say(&format!("removing {removed}"));
        }
        for (what, why) in removal.kept {
            say(&format!("keeping {what}: {why}"));
        }
        Ok(())
    }
}

/// The name is all that is sure to mark a run's agents.
pub(super) fn is_of_one_run(agents: &AgentSet) -> bool {
    let name = agents.name_any();
    let suffix = name.strip_prefix(NAME).and_then(|it| it.strip_prefix('-'));
    suffix.is_some_and(|it| it.len() == 6 && it.chars().all(|c| c.is_ascii_hexdigit()))
}

pub(super) fn heartbeat(agents: &AgentSet) -> Option<String> {
    agents.annotations().get(HEARTBEAT_ANNOTATION).cloned()
}

/// Sorts runs, each with its last heartbeat, into the living and the ended.
pub(super) async fn listen(
    cluster: &Cluster,
    mut silent: Vec<(Installation, String)>,
) -> Result<[Vec<Installation>; 2]> {
    if !silent.is_empty() {
        let time = humantime::format_duration(SILENCE);
        say(&format!(
            "waiting up to {time} to see which --ephemeral runs are alive"
        ));
    }
    let (deadline, mut living) = (Instant::now() + SILENCE, Vec::new());
    let mut has_waited_it_out = false;
    while !silent.is_empty() && !has_waited_it_out {
        sleep(POLL).await;
        has_waited_it_out = Instant::now() >= deadline;
        for (run, last) in std::mem::take(&mut silent) {
            match run.read(cluster).await?.as_ref().and_then(heartbeat) {
                Some(latest) if latest != last => living.push(run),
                Some(_) => silent.push((run, last)),
                None => {}
            }
        }
    }
    Ok([living, silent.into_iter().map(|(run, _)| run).collect()])
}
