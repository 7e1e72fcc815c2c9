//! The agents' pods: which run, and what keeps the others from it.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Event, Pod, PodSpec};
use kube::ResourceExt;
use kube::api::ListParams;

use super::cluster::Cluster;
use super::nodes::ClusterNode;
use super::readiness::Condition;
use crate::fleet::absence::Absence;
use crate::fleet::install::Installation;
use crate::fleet::manifest::{INSTANCE_LABEL, NAME, NAME_LABEL};

/// By node: the name of its running agent's pod, or why it has none.
pub type Agents = BTreeMap<String, Result<String, Absence>>;

pub struct AgentPod {
    pub node: String,
    name: String,
    uid: String,
    /// The generation of the DaemonSet's template that it was made from.
    generation: Option<String>,
    condition: Condition,
}

pub struct Rollout {
    pub wanted: usize,
    pub running: usize,
    /// Node and reason, for each agent that does not run.
    pub obstacles: Vec<(String, Absence)>,
    /// Waiting longer would change nothing.
    pub is_settled: bool,
    /// Why the DaemonSet could not make a pod.
    pub refusal: Option<String>,
}

impl Rollout {
    pub fn require_pods(&self) -> Result<()> {
        let why = self
            .refusal
            .as_deref()
            .unwrap_or("the DaemonSet controller may be down");
        ensure!(
            self.running + self.obstacles.len() > 0,
            "no agent's pod was made: {why}"
        );
        Ok(())
    }
}

/// The latest warning about each object, by its UID.
#[derive(Default)]
struct Warnings(HashMap<String, String>);

impl AgentPod {
    fn new(mut pod: Pod) -> Self {
        Self {
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            generation: pod.labels().get("pod-template-generation").cloned(),
            condition: Condition::of(&pod),
            node: pod.spec.take().and_then(node_of).unwrap_or_default(),
        }
    }

    fn state(&self, warnings: &Warnings) -> Result<String, Absence> {
        if self.condition == Condition::Ready {
            return Ok(self.name.clone());
        }
        // The status says little until a container has been tried, and Events outlast their cause.
        let warning = warnings.0.get(&self.uid);
        let warning = warning.filter(|_| self.condition == Condition::Starting);
        Err(
            match warning.map(|text| (missing_resolv_conf(text), text)) {
                Some((Some(path), _)) => Absence::ResolvConfMissing(path.to_owned()),
                Some((None, text)) => Absence::NotStarted(text.clone()),
                None => Absence::NotStarted(format!("its pod is {}", self.condition)),
            },
        )
    }
}

/// Until it is scheduled, only its affinity ties a DaemonSet's pod to its node.
fn node_of(spec: PodSpec) -> Option<String> {
    spec.node_name.or_else(|| {
        let affinity = spec.affinity?.node_affinity?;
        let required = affinity.required_during_scheduling_ignored_during_execution?;
        let field = required.node_selector_terms.into_iter().next()?;
        field.match_fields?.pop()?.values?.pop()
    })
}

/// kubelet opens this one file itself. What the runtime or a CNI misses comes as an "rpc error".
fn missing_resolv_conf(warning: &str) -> Option<&str> {
    warning
        .strip_prefix("Failed to create pod sandbox: open ")?
        .strip_suffix(": no such file or directory")
}

impl Cluster {
    pub async fn daemon_sets(&self, namespace: &str) -> Result<Vec<String>> {
        let (sets, ours) = (
            self.within::<DaemonSet>(namespace),
            ListParams::default().labels(&format!("{NAME_LABEL}={NAME}")),
        );
        self.list(&sets, ours, |set| set.name_any()).await
    }

    /// Those of one DaemonSet, or of any.
    pub async fn agent_pods(&self, namespace: &str, set: Option<&str>) -> Result<Vec<AgentPod>> {
        let of_set = set.map(|name| format!(",{INSTANCE_LABEL}={name}"));
        let labels = format!("{NAME_LABEL}={NAME}{}", of_set.unwrap_or_default());
        let ours = ListParams::default().labels(&labels);
        self.list(&self.within(namespace), ours, AgentPod::new)
            .await
    }

    /// Has an entry for each of `nodes`. Fails if there is no agent's pod at all.
    pub async fn agents(&self, of: &Installation, nodes: &[ClusterNode]) -> Result<Agents> {
        let pods = self.agent_pods(&of.namespace, Some(&of.name)).await?;
        if pods.is_empty() {
            bail!(
                "namespace {} has no agents; run `nettrace fleet install`, add --ephemeral, or \
                 name their namespace with -n",
                of.namespace
            );
        }
        let warnings = self.warnings_if_wanted(&of.namespace, &pods).await;
        let mut agents = by_node(&pods, &warnings, nodes);
        for node in nodes {
            let entry = agents.entry(node.name.clone());
            entry.or_insert(Err(Absence::NoAgent));
        }
        Ok(agents)
    }

    pub async fn rollout(&self, of: &Installation) -> Result<Rollout> {
        let sets = self.within::<DaemonSet>(&of.namespace);
        let set = self.get(&sets, &of.name).await?;
        let set = set.context("the DaemonSet was deleted meanwhile")?;
        let template = set
            .annotations()
            .get("deprecated.daemonset.template.generation");
        let mut pods = self.agent_pods(&of.namespace, Some(&of.name)).await?;
        pods.retain(|pod| template.is_none() || pod.generation.as_ref() == template);
        let warnings = self.warnings_if_wanted(&of.namespace, &pods).await;
        let refusal = set.uid().and_then(|uid| warnings.0.get(&uid).cloned());
        let is_forbidden = pods.is_empty()
            && refusal
                .as_ref()
                .is_some_and(|why| why.contains("violates PodSecurity"));
        let nodes = self.nodes().await?;
        let agents = by_node(&pods, &warnings, &nodes);
        let is_on_its_way = |pod: &AgentPod| {
            pod.condition == Condition::Starting
                && !warnings.0.contains_key(&pod.uid)
                && !matches!(agents.get(&pod.node), Some(Err(Absence::Down(_))))
        };
        let is_waiting = pods.iter().any(is_on_its_way);
        let status = set.status.clone().unwrap_or_default();
        let wanted = usize::try_from(status.desired_number_scheduled).unwrap_or(0);
        let is_observed = status.observed_generation >= set.metadata.generation;
        let running = agents.values().flatten().count();
        let failed = agents.into_iter();
        let obstacles = failed
            .filter_map(|(node, agent)| Some((node, agent.err()?)))
            .collect();
        Ok(Rollout {
            wanted,
            running,
            obstacles,
            is_settled: is_forbidden || (is_observed && pods.len() >= wanted && !is_waiting),
            refusal,
        })
    }

    /// Events only explain, so a user who may not read them does without.
    async fn warnings_if_wanted(&self, namespace: &str, pods: &[AgentPod]) -> Warnings {
        if !pods.is_empty() && pods.iter().all(|pod| pod.condition == Condition::Ready) {
            return Warnings::default();
        }
        let (events, warnings) = (
            self.within::<Event>(namespace),
            ListParams::default().fields("type=Warning"),
        );
        let keep = |event: Event| {
            let time = event.last_timestamp.map(|time| time.0);
            (time, event.involved_object.uid.zip(event.message))
        };
        let mut found = self.list(&events, warnings, keep).await.unwrap_or_default();
        found.sort();
        Warnings(found.into_iter().filter_map(|(_, about)| about).collect())
    }
}

fn by_node(pods: &[AgentPod], warnings: &Warnings, nodes: &[ClusterNode]) -> Agents {
    let mut agents = Agents::new();
    for pod in pods {
        // During an update a node can have two.
        if !matches!(agents.get(&pod.node), Some(Ok(_))) {
            agents.insert(pod.node.clone(), pod.state(warnings));
        }
    }
    for node in nodes {
        if let Some((why, agent)) = node.down.as_ref().zip(agents.get_mut(&node.name)) {
            *agent = Err(Absence::Down(why.clone()));
        }
    }
    agents
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kubelets_own_missing_file_is_its_resolv_conf() {
        let of_kubelet = "Failed to create pod sandbox: open /etc/dns: no such file or directory";
        let of_cni = "Failed to create pod sandbox: rpc error: code = Unknown desc = \
                      open /run/flannel/subnet.env: no such file or directory";
        assert_eq!(missing_resolv_conf(of_kubelet), Some("/etc/dns"));
        assert_eq!(missing_resolv_conf(of_cni), None);
    }
}
