//! Puts the agents on the nodes, changes them, and takes them off again.

mod ephemeral;
mod lasting;
mod namespace;
mod openshift;
mod preview;
mod rights;
mod trial;
mod uninstall;

use std::time::Duration;

use anyhow::Result;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use tokio::time::{Instant, sleep};
pub use uninstall::{Removal, uninstall};

use super::api::{Cluster, Rollout};
use super::manifest::{AgentSet, Installation, NAME, OPTIONAL_CAPABILITY};
use super::progress::{Progress, say};

const POLL: Duration = Duration::from_millis(500);
/// A refusal counts once it has stood for this long: an Event outlasts its cause, and a new grant
/// takes a moment to apply.
const PATIENCE: Duration = Duration::from_secs(3);
const APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

impl Installation {
    fn api(&self, cluster: &Cluster) -> Api<AgentSet> {
        cluster.within(&self.namespace)
    }

    async fn read(&self, cluster: &Cluster) -> Result<Option<AgentSet>> {
        cluster.get(&self.api(cluster), &self.name).await
    }

    async fn has_pods(&self, cluster: &Cluster) -> Result<bool> {
        let pods = cluster.agent_pods(&self.namespace, Some(&self.name));
        Ok(!pods.await?.is_empty())
    }

    async fn create(&self, cluster: &Cluster, agents: &AgentSet) -> Result<()> {
        let (sets, as_us) = (self.api(cluster), as_us());
        let create = sets.create(&as_us, agents);
        cluster.call("create the DaemonSet", create).await.map(drop)
    }

    async fn patch(&self, cluster: &Cluster, patch: serde_json::Value) -> Result<()> {
        let as_us = PatchParams {
            field_manager: Some(NAME.to_owned()),
            ..PatchParams::default()
        };
        let (sets, patch) = (self.api(cluster), Patch::Strategic(patch));
        let change = sets.patch_metadata(&self.name, &as_us, &patch);
        cluster.call("change the DaemonSet", change).await.map(drop)
    }

    /// Does not wait for the pods. Returns its description, if it was there.
    async fn delete(&self, cluster: &Cluster) -> Result<Option<String>> {
        let (sets, now) = (self.api(cluster), DeleteParams::background());
        let delete = sets.delete_opt(&self.name, &now);
        let deleted = cluster.call("delete the DaemonSet", delete).await?;
        Ok(deleted.map(|_| self.describe()))
    }

    fn describe(&self) -> String {
        format!("DaemonSet {}/{}", self.namespace, self.name)
    }

    /// Waits for the pods of `agents`, which gives up a capability if they cannot start with it.
    async fn settle(&self, cluster: &Cluster, agents: &mut AgentSet) -> Result<Rollout> {
        let rollout = self.wait(cluster).await?;
        let refusing = rollout.node_that_refuses_capabilities();
        let Some(node) = refusing.filter(|_| agents.has_optional_capability()) else {
            return Ok(rollout);
        };
        say(&format!(
            "the container runtime on {node} cannot grant every capability, so the agents do \
             without {OPTIONAL_CAPABILITY}, which only Linux before 5.11 needs"
        ));
        agents.give_up_optional_capability();
        self.patch(cluster, agents.patch()).await?;
        self.wait(cluster).await
    }

    /// Returns when every agent runs or has met an obstacle, or else at the deadline.
    async fn wait(&self, cluster: &Cluster) -> Result<Rollout> {
        let (deadline, mut progress) = (Instant::now() + cluster.deadline, None);
        let mut refused_since = None;
        loop {
            let rollout = cluster.rollout(self).await?;
            refused_since =
                (rollout.is_refused).then(|| refused_since.unwrap_or_else(Instant::now));
            let is_hopeless = refused_since.is_some_and(|since| since.elapsed() >= PATIENCE);
            if rollout.is_settled || is_hopeless || Instant::now() >= deadline {
                return Ok(rollout);
            }
            if rollout.wanted > 0 {
                progress
                    .get_or_insert_with(|| Progress::start("starting agents on", rollout.wanted))
                    .show(rollout.running.len(), rollout.wanted);
            }
            // Each look lists every agent, so a large cluster gets fewer.
            sleep(POLL * (1 + rollout.wanted as u32 / 100)).await;
        }
    }
}

fn as_us() -> PostParams {
    PostParams {
        field_manager: Some(NAME.to_owned()),
        ..PostParams::default()
    }
}

fn unique_name(prefix: &str) -> String {
    format!("{prefix}-{:06x}", fastrand::u32(..1 << 24))
}
