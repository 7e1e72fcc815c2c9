//! `fleet install`: makes the agents that stay, or changes what the operator names in them.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::{Installation, namespace, unique_name};
use crate::fleet::api::{Cluster, Rollout};
use crate::fleet::manifest::{self, AgentSet, Choices, NAME, Release, Setting};
use crate::interrupt::Interrupt;

const RETRY_ANNOTATION: &str = "nettrace/retry";

impl Installation {
    pub fn lasting(namespace: Option<&str>) -> Self {
        Self {
            namespace: namespace.unwrap_or(NAME).to_owned(),
            name: NAME.to_owned(),
        }
    }

    pub async fn install(
        &self,
        cluster: &Cluster,
        choices: &Choices,
        interrupt: &Interrupt,
    ) -> Result<(Vec<Setting>, Rollout)> {
        let before = self.read(cluster).await?;
        let mut after = match &before {
            Some(before) => self.change(cluster, before, choices, interrupt).await?,
            None => {
                let mut agents = choices.applied_to(manifest::agents(&self.name)?)?;
                namespace::provide(cluster, manifest::namespace(&self.namespace)?).await?;
                self.grant_if_needed(cluster, choices, &mut agents).await?;
                self.create(cluster, &agents).await.map(|()| agents)?
            }
        };
        let rollout = interrupt.unless(self.settle(cluster, &mut after)).await;
        let rollout = rollout.context("interrupted; Kubernetes goes on starting the agents")??;
        Ok((Setting::all(before.as_ref(), &after), rollout))
    }

    /// Fails if `before` is not ours to change.
    pub(super) fn changed(&self, before: &AgentSet, choices: &Choices) -> Result<AgentSet> {
        ensure!(
            before.is_ours(),
            "{} does not run nettrace's agent, and is left alone; name another namespace with -n",
            self.describe()
        );
        if let Some(release) = Release::of(&before.metadata) {
            bail!(
                "{} belongs to a Helm release, and is left alone; change it with `{} CHART`",
                self.describe(),
                release.command("upgrade --reset-then-reuse-values")
            );
        }
        let mut after = choices.applied_to(before.clone())?;
        after.complete_capabilities().map(|()| after)
    }

    async fn change(
        &self,
        cluster: &Cluster,
        before: &AgentSet,
        choices: &Choices,
        interrupt: &Interrupt,
    ) -> Result<AgentSet> {
        let mut after = self.changed(before, choices)?;
        self.remove_abandoned_trials(cluster).await?;
        self.grant_if_needed(cluster, choices, &mut after).await?;
        if after.template() == before.template() {
            if !self.has_pods(cluster).await? {
                // After refusals the controller waits for minutes, unless the DaemonSet changes.
                let annotations = json!({RETRY_ANNOTATION: unique_name(NAME)});
                let retry = json!({"metadata": {"annotations": annotations}});
                self.patch(cluster, retry).await?;
            }
            return Ok(after);
        }
        self.try_out(cluster, before, &mut after, interrupt).await?;
        let version = |set: &AgentSet| (set.metadata.uid.clone(), set.metadata.generation);
        ensure!(
            self.read(cluster).await?.as_ref().map(version) == Some(version(before)),
            "somebody else changed {} meanwhile, so it is left as they made it; install again",
            self.describe()
        );
        self.patch(cluster, after.patch()).await.map(|()| after)
    }
}
