//! Puts the agents on the nodes, and takes them off again.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use tokio::time::{Instant, sleep};

use super::api::{Cluster, Rollout};
use super::manifest::{EPHEMERAL_LABEL, Manifest, NAME, NAME_LABEL};
use super::progress::{Progress, say};
use crate::diagnose::{count, list};

const POLL: Duration = Duration::from_millis(500);

/// One DaemonSet of agents, which need not exist yet.
pub struct Installation {
    pub namespace: String,
    pub name: String,
}

impl Installation {
    pub fn lasting(namespace: Option<&str>) -> Self {
        Self {
            namespace: namespace.unwrap_or(NAME).to_owned(),
            name: NAME.to_owned(),
        }
    }

    /// A broken cluster can take for ever to delete a namespace, and that must not block the next
    /// run, so each has its own.
    pub fn ephemeral(namespace: Option<&str>) -> Self {
        let name = format!("{NAME}-{:06x}", fastrand::u32(..1 << 24));
        Self {
            namespace: namespace.unwrap_or(&name).to_owned(),
            name,
        }
    }

    /// A namespace that exists is left as it is: its Pod Security level is not ours to lower.
    pub async fn apply(&self, cluster: &Cluster, manifest: &Manifest) -> Result<()> {
        let [namespace, agents] = manifest.objects(&self.namespace, &self.name)?;
        let ours = PatchParams::apply(NAME).force();
        let namespaces = cluster.all::<Namespace>();
        match cluster.get(&namespaces, &self.namespace).await? {
            Some(found) => ensure!(
                found.metadata.deletion_timestamp.is_none(),
                "namespace {} is still being deleted; wait, or name another with -n",
                self.namespace
            ),
            None => {
                let patch = Patch::Apply(namespace);
                let create = namespaces.patch_metadata(&self.namespace, &ours, &patch);
                cluster.call("create the agents' namespace", create).await?;
            }
        }
        let (sets, patch) = (
            cluster.within::<DaemonSet>(&self.namespace),
            Patch::Apply(agents),
        );
        let apply = sets.patch_metadata(&self.name, &ours, &patch);
        cluster.call("apply the DaemonSet", apply).await.map(drop)
    }

    /// Returns when every agent runs or has met an obstacle, or else at the deadline.
    pub async fn wait(&self, cluster: &Cluster) -> Result<Rollout> {
        let (deadline, mut progress) = (Instant::now() + cluster.deadline, None);
        loop {
            let rollout = cluster.rollout(self).await?;
            if rollout.is_settled || Instant::now() >= deadline {
                return Ok(rollout);
            }
            if rollout.wanted > 0 {
                progress
                    .get_or_insert_with(|| Progress::start("starting agents on", rollout.wanted))
                    .show(rollout.running, rollout.wanted);
            }
            // Each look lists every agent, so a large cluster gets fewer.
            sleep(POLL * (1 + rollout.wanted as u32 / 100)).await;
        }
    }

    /// Asks for the removal, and does not wait for it. Returns what is being removed.
    pub async fn remove(&self, cluster: &Cluster) -> Result<Vec<String>> {
        let (sets, now) = (
            cluster.within::<DaemonSet>(&self.namespace),
            DeleteParams::background(),
        );
        let mut removed = Vec::new();
        if cluster.get(&sets, &self.name).await?.is_some() {
            let delete = sets.delete(&self.name, &now);
            cluster.call("delete the DaemonSet", delete).await?;
            removed.push(format!("DaemonSet {}/{}", self.namespace, self.name));
        }
        if self.has_namespace_to_itself(cluster).await? {
            let namespaces = cluster.all::<Namespace>();
            let delete = namespaces.delete(&self.namespace, &now);
            cluster.call("delete the agents' namespace", delete).await?;
            removed.push(format!("namespace {}", self.namespace));
        }
        Ok(removed)
    }

    /// The namespace came from our manifest, and nothing else runs in it.
    async fn has_namespace_to_itself(&self, cluster: &Cluster) -> Result<bool> {
        let namespaces = cluster.all::<Namespace>();
        let is_ours = |found: Namespace| {
            found.metadata.deletion_timestamp.is_none()
                && found.labels().get(NAME_LABEL).is_some_and(|is| is == NAME)
        };
        let found = cluster.get(&namespaces, &self.namespace).await?;
        if !found.is_some_and(is_ours) {
            return Ok(false);
        }
        let (pods, others) = (
            cluster.within::<Pod>(&self.namespace),
            ListParams::default().labels(&format!("{NAME_LABEL}!={NAME}")),
        );
        let strangers = cluster.list(&pods, others, |pod| pod.name_any()).await?;
        if !strangers.is_empty() {
            say(&format!(
                "keeping namespace {}, which also holds {}",
                self.namespace,
                list(&strangers)
            ));
        }
        Ok(strangers.is_empty() && cluster.daemon_sets(&self.namespace).await?.is_empty())
    }

    /// What a removal has yet to take away.
    async fn remains(&self, cluster: &Cluster) -> Result<Option<String>> {
        let (namespace, name) = (&self.namespace, Some(self.name.as_str()));
        let pods = cluster.agent_pods(namespace, name).await?;
        if !pods.is_empty() {
            let nodes = list(pods.iter().map(|pod| &pod.node));
            return Ok(Some(format!("{} on {nodes}", count(pods.len(), "pod"))));
        }
        let found = cluster.get(&cluster.all::<Namespace>(), namespace).await?;
        let is_going = found.is_some_and(|found| found.metadata.deletion_timestamp.is_some());
        Ok(is_going.then(|| format!("namespace {namespace}")))
    }
}

/// Removes the agents in `namespace`. With none named, those in the usual one and whatever a
/// killed `--ephemeral` run left. Returns what it removed, and what outlasted the deadline.
pub async fn uninstall(cluster: &Cluster, namespace: Option<&str>) -> Result<[Vec<String>; 2]> {
    let mut namespaces = vec![namespace.unwrap_or(NAME).to_owned()];
    if namespace.is_none() {
        let (all, ephemeral) = (
            cluster.all::<Namespace>(),
            ListParams::default().labels(&format!("{NAME_LABEL}={NAME},{EPHEMERAL_LABEL}")),
        );
        namespaces.extend(cluster.list(&all, ephemeral, |one| one.name_any()).await?);
        namespaces.sort();
        namespaces.dedup();
    }
    let (mut installations, mut removed) = (Vec::new(), Vec::new());
    for namespace in namespaces {
        let mut names = cluster.daemon_sets(&namespace).await?;
        if names.is_empty() {
            names.push(NAME.to_owned());
        }
        for name in names {
            let namespace = namespace.clone();
            let installation = Installation { namespace, name };
            removed.extend(installation.remove(cluster).await?);
            installations.push(installation);
        }
    }
    let deadline = Instant::now() + cluster.deadline;
    loop {
        let mut remains = Vec::new();
        for installation in &installations {
            remains.extend(installation.remains(cluster).await?);
        }
        if remains.is_empty() || Instant::now() >= deadline {
            return Ok([removed, remains]);
        }
        sleep(POLL).await;
    }
}
