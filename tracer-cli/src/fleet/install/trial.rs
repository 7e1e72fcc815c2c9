//! Tries a change out in a second DaemonSet, before any working agent is given up for it.
//!
//! A rolling update cannot do this: it takes a node's agent down first, or, with a surge, waits for
//! ever on the metrics port that the old agent holds.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};
use tracer_model::text::{HostName, list};

use super::{Installation, POLL, unique_name};
use crate::fleet::absence::Absence;
use crate::fleet::api::{Cluster, Exec, Rollout};
use crate::fleet::manifest::AgentSet;
use crate::fleet::progress::say;
use crate::fleet::run::greet;
use crate::interrupt::Interrupt;

const PREFIX: &str = "nettrace-trial";
/// A pod counts as ready once its process has started, even if that is about to fail.
const PROBATION: Duration = Duration::from_secs(3);
const GREETING_WAIT: Duration = Duration::from_secs(5);

impl Installation {
    /// Fails if `after` would cost a node its working agent.
    pub(super) async fn try_out(
        &self,
        cluster: &Cluster,
        before: &AgentSet,
        after: &mut AgentSet,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let working = cluster.nodes_with_an_agent(self).await?;
        if working.is_empty() {
            return Ok(());
        }
        say("trying the change out beside the running agents");
        let trial = self.sibling(unique_name(PREFIX));
        let mut agents = after.for_trial_beside(before, &trial.name);
        let verdict = async {
            trial.create(cluster, &agents).await?;
            let verdict = interrupt.unless(trial.judge(cluster, &mut agents, &working));
            verdict.await.context("interrupted")?
        };
        let verdict = verdict.await;
        if let Err(error) = trial.delete(cluster).await {
            say(&format!(
                "nettrace: {error:#}; the next install or uninstall removes it"
            ));
        }
        verdict.context("the change was not made, and the agents run as before")?;
        if after.has_optional_capability() && !agents.has_optional_capability() {
            after.give_up_optional_capability();
        }
        let ended = interrupt
            .unless(trial.outlive_pods(cluster, &working))
            .await;
        ended.context("interrupted, and the change was not made")?
    }

    /// Those of an `install` that was killed.
    pub(super) async fn remove_abandoned_trials(&self, cluster: &Cluster) -> Result<()> {
        for set in cluster.agent_sets(&self.namespace).await? {
            if set.name_any().starts_with(PREFIX) {
                self.sibling(set.name_any()).delete(cluster).await?;
            }
        }
        Ok(())
    }

    fn sibling(&self, name: String) -> Self {
        let namespace = self.namespace.clone();
        Self { namespace, name }
    }

    async fn judge(
        &self,
        cluster: &Cluster,
        agents: &mut AgentSet,
        working: &[HostName],
    ) -> Result<()> {
        let started = self.settle(cluster, agents).await?;
        require_no_loss(&started, working)?;
        let greeting = async {
            let (node, pod) = started.running.first()?;
            let exec = Exec::new(cluster, &self.namespace);
            let outcome = timeout(GREETING_WAIT, greet(&exec, pod)).await.ok()?;
            Some((node, outcome.err()?))
        };
        let (complaint, ()) = tokio::join!(greeting, sleep(PROBATION));
        require_no_loss(&cluster.rollout(self).await?, working)?;
        match complaint {
            Some((node, why @ (Absence::OtherVersion(_) | Absence::Failed(_)))) => {
                bail!("this client could not use the new agents ({node}: {why})")
            }
            // To install takes neither the right to exec nor a way to the kubelets.
            _ => Ok(()),
        }
    }

    /// They hold the metrics port until they end.
    async fn outlive_pods(&self, cluster: &Cluster, working: &[HostName]) -> Result<()> {
        let deadline = Instant::now() + cluster.deadline;
        while Instant::now() < deadline {
            let pods = cluster
                .agent_pods(&self.namespace, Some(&self.name))
                .await?;
            if !pods.iter().any(|pod| working.contains(&pod.node)) {
                break;
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}

fn require_no_loss(trial: &Rollout, working: &[HostName]) -> Result<()> {
    trial.require_pods()?;
    let failures = trial.obstacles.iter().chain(&trial.crashes);
    // A full node has room again once its old agent has gone.
    let is_a_loss = |node| working.contains(node) && !trial.unscheduled.contains(node);
    let lost: Vec<_> = failures
        .filter(|(node, _)| is_a_loss(node) || trial.running.is_empty())
        .collect();
    let Some((first, why)) = lost.first() else {
        return Ok(());
    };
    let advice = match trial.is_settled {
        true => "mend that, or leave such nodes out with --node or --selector",
        false => "a longer --deadline gives them more time",
    };
    let nodes = BTreeSet::from_iter(lost.iter().map(|(node, _)| node));
    bail!(
        "the new agents do not run on {} ({first}: {why}); {advice}",
        list(nodes)
    )
}

#[cfg(test)]
mod tests {
    use tracer_model::text::text;

    use super::*;

    fn passes(running: &[&str], failing: &str, is_unscheduled: bool) -> bool {
        let trial = Rollout {
            running: Vec::from_iter(running.iter().map(|&node| (node.into(), "pod".into()))),
            obstacles: vec![(failing.into(), Absence::NotStarted(text!("no")))],
            unscheduled: Vec::from_iter(is_unscheduled.then(|| failing.into())),
            ..Rollout::default()
        };
        require_no_loss(&trial, &["one".into(), "two".into()]).is_ok()
    }

    #[test]
    fn only_a_node_that_would_lose_its_agent_stops_a_change_that_works_elsewhere() {
        assert!(!passes(&["one"], "two", false));
        assert!(passes(&["one"], "two", true));
        assert!(passes(&["one", "two"], "without-an-agent", false));
        assert!(!passes(&[], "without-an-agent", false));
    }
}
