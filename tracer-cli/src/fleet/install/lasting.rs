//! `fleet install`: makes the agents that stay, or changes what the operator names in them.

use anyhow::{Context, Result, ensure};

use super::{Installation, namespace};
use crate::fleet::api::{Cluster, Rollout};
use crate::fleet::manifest::{self, AgentSet, Choices, NAME, Setting};
use crate::interrupt::Interrupt;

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
                let agents = choices.applied_to(manifest::agents(&self.name)?)?;
                namespace::provide(cluster, manifest::namespace(&self.namespace)?).await?;
                self.create(cluster, &agents).await.map(|()| agents)?
            }
        };
        let rollout = interrupt.unless(self.settle(cluster, &mut after)).await;
        let rollout = rollout.context("interrupted; Kubernetes goes on starting the agents")??;
        Ok((Setting::all(before.as_ref(), &after), rollout))
    }

    async fn change(
        &self,
        cluster: &Cluster,
        before: &AgentSet,
        choices: &Choices,
        interrupt: &Interrupt,
    ) -> Result<AgentSet> {
        ensure!(
            before.is_ours(),
            "{} does not run nettrace's agent, and is left alone; name another namespace with -n",
            self.describe()
        );
        let mut after = choices.applied_to(before.clone())?;
        after.complete_capabilities()?;
        self.remove_abandoned_trials(cluster).await?;
        if after.template() == before.template() {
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
