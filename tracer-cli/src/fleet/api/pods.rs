//! The pods that `--pod` means, and their nodes.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use tracer_model::text::HostName;

use super::cluster::Cluster;
use crate::pod_name::{PodName, Workload, is_a_selector};

/// As little as is needed of each, since a cluster can have very many.
struct Listed {
    name: HostName,
    node: Option<HostName>,
    is_running: bool,
    /// The kind and the name of its controller.
    owner: Option<(String, String)>,
    template_hash: Option<String>,
}

impl Cluster {
    /// One pod for each node that has any: at least one.
    pub async fn pods_by_node(&self, typed: &str) -> Result<BTreeMap<HostName, HostName>> {
        let mut found = match is_a_selector(typed) {
            true => {
                self.list(&self.all(), ListParams::default().labels(typed), Listed::of)
                    .await?
            }
            false => self.pods_named(typed).await?,
        };
        ensure!(!found.is_empty(), "no pod matches '{typed}'");
        let first = found[0].name.clone();
        // A pod that was named by itself is taken in any state, and its node says what is wrong.
        if found.len() > 1 {
            found.retain(|pod| pod.is_running);
            ensure!(!found.is_empty(), "no pod of '{typed}' is running");
        }
        let placed = found
            .into_iter()
            .rev()
            .filter_map(|pod| Some((pod.node?, pod.name)));
        let by_node = BTreeMap::from_iter(placed);
        ensure!(
            !by_node.is_empty(),
            "{first} is not on a node yet, so nothing can be sent from it"
        );
        Ok(by_node)
    }

    /// Not if that cannot be learnt.
    pub async fn has_ended(&self, pod: &HostName) -> bool {
        let Some((namespace, name)) = pod.parts() else {
            return false;
        };
        let found = self.get(&self.within(&namespace), &name).await;
        found.is_ok_and(|pod| pod.is_none_or(|pod| !Listed::of(pod).is_running))
    }

    async fn pods_named(&self, typed: &str) -> Result<Vec<Listed>> {
        if let Some((namespace, name)) = typed
            .split_once('/')
            .filter(|(_, name)| !name.contains('/'))
            && let Some(pod) = self
                .get(&self.within(&namespace.to_ascii_lowercase()), name)
                .await?
        {
            return Ok(vec![Listed::of(pod)]);
        }
        let wanted = PodName::parse(typed);
        let pods = wanted
            .namespace
            .map_or_else(|| self.all(), |namespace| self.within(namespace));
        let mut pods = self.list(&pods, ListParams::default(), Listed::of).await?;
        let owns = |workload, pod: &Listed| pod.belongs_to(workload, wanted.name);
        let found = wanted.among(&pods, |pod| &pod.name, owns)?;
        let found: Vec<_> = found.into_iter().map(|pod| pod.name.clone()).collect();
        match wanted.nearest(pods.iter().map(|pod| &pod.name)) {
            _ if !found.is_empty() => pods.retain(|pod| found.contains(&pod.name)),
            Some(nearest) => bail!("there is no pod {typed}; the nearest is {nearest}"),
            None => bail!("there is no pod {typed}"),
        }
        Ok(pods)
    }
}

impl Listed {
    fn of(pod: Pod) -> Self {
        let owner = pod
            .owner_references()
            .iter()
            .find(|owner| owner.controller == Some(true));
        let phase = pod
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref());
        Self {
            name: format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any()).into(),
            is_running: phase == Some("Running") && pod.metadata.deletion_timestamp.is_none(),
            owner: owner.map(|owner| (owner.kind.clone(), owner.name.clone())),
            template_hash: pod.labels().get("pod-template-hash").cloned(),
            node: pod.spec.and_then(|spec| spec.node_name).map(Into::into),
        }
    }

    /// A Deployment names its ReplicaSets by their templates' hashes, and a CronJob its Jobs by
    /// their times.
    fn belongs_to(&self, workload: Workload, name: &str) -> bool {
        let Some((kind, owner)) = &self.owner else {
            return false;
        };
        let suffix = owner
            .strip_prefix(name)
            .and_then(|rest| rest.strip_prefix('-'));
        match (workload, kind.as_str()) {
            (Workload::Deployment, "ReplicaSet") => {
                suffix.is_some() && suffix == self.template_hash.as_deref()
            }
            (Workload::CronJob, "Job") => suffix.is_some_and(|time| time.parse::<u64>().is_ok()),
            (Workload::StatefulSet, "StatefulSet")
            | (Workload::DaemonSet, "DaemonSet")
            | (Workload::ReplicaSet, "ReplicaSet")
            | (Workload::Job, "Job") => owner == name,
            _ => false,
        }
    }
}
