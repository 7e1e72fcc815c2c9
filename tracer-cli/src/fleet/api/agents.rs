//! The agents' pods: which run, and what keeps the others from it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Event, Pod, PodSpec};
use kube::ResourceExt;
use kube::api::ListParams;
use tracer_model::text::{HostName, Quote, list, text};

use super::cluster::Cluster;
use super::nodes::ClusterNode;
use super::readiness::Condition;
use crate::fleet::absence::Absence;
use crate::fleet::manifest::{AgentSet, INSTANCE_LABEL, Installation, NAME, NAME_LABEL};

/// By node: the name of its running agent's pod, or why it has none.
pub type Agents = BTreeMap<HostName, Result<String, Absence>>;

pub struct AgentPod {
    pub node: HostName,
    name: String,
    pub(super) uid: String,
    /// The UID of its DaemonSet.
    owner: Option<String>,
    /// The generation of the DaemonSet's template that it was made from.
    pub(super) generation: Option<String>,
    pub(super) condition: Condition,
    pub(super) last_crash: Option<Condition>,
    pub(super) is_scheduled: bool,
}

/// The latest warning about each object, by its UID.
#[derive(Default)]
pub(super) struct Warnings(pub HashMap<String, String>);

impl AgentPod {
    fn new(mut pod: Pod) -> Self {
        let owner = pod
            .owner_references()
            .iter()
            .find(|owner| owner.kind == "DaemonSet");
        Self {
            owner: owner.map(|owner| owner.uid.clone()),
            last_crash: Condition::last_crash(&pod),
            is_scheduled: pod.spec.as_ref().is_some_and(|it| it.node_name.is_some()),
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            generation: pod.labels().get("pod-template-generation").cloned(),
            condition: Condition::of(&pod),
            node: pod.spec.take().and_then(node_of).unwrap_or_default().into(),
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
                Some((Some(path), _)) => Absence::ResolvConfMissing(path.into()),
                Some((None, text)) => Absence::NotStarted(text!("{}", Quote::of(text))),
                None => Absence::NotStarted(text!("its pod is {}", self.condition)),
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
    pub async fn agent_sets(&self, namespace: &str) -> Result<Vec<AgentSet>> {
        let mut sets = self.labelled_sets(namespace).await?;
        sets.retain(AgentSet::is_ours);
        Ok(sets)
    }

    async fn labelled_sets(&self, namespace: &str) -> Result<Vec<AgentSet>> {
        let labelled = ListParams::default().labels(&format!("{NAME_LABEL}={NAME}"));
        self.list(&self.within(namespace), labelled, |set| set)
            .await
    }

    /// Those whose DaemonSet has been deleted.
    pub async fn abandoned_agent_pods(&self, namespace: &str) -> Result<Vec<AgentPod>> {
        let mut pods = self.agent_pods(namespace, None).await?;
        let sets = self.labelled_sets(namespace).await?;
        pods.retain(|pod| pod.owner.is_some() && !sets.iter().any(|set| set.uid() == pod.owner));
        Ok(pods)
    }

    /// Those that are up, and where one runs.
    pub async fn nodes_with_an_agent(&self, of: &Installation) -> Result<Vec<HostName>> {
        let pods = self.agent_pods(&of.namespace, Some(&of.name)).await?;
        let agents = by_node(&pods, &Warnings::default(), &self.nodes().await?);
        let working = agents.into_iter().filter(|(_, agent)| agent.is_ok());
        Ok(working.map(|(node, _)| node).collect())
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
                "namespace {} has no agents{}",
                of.namespace,
                self.why_no_agents(of).await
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

    /// Helm reports success whether or not pods can be made, and in whichever namespace it was given.
    async fn why_no_agents(&self, of: &Installation) -> String {
        if let Some(why) = self.rollout(of).await.ok().and_then(|it| it.refusal) {
            return format!(", as their DaemonSet could make no pod: {why}");
        }
        let lasting = format!("{NAME_LABEL}={NAME},{INSTANCE_LABEL}={NAME}");
        let (pods, lasting) = (self.all::<Pod>(), ListParams::default().labels(&lasting));
        let found = self.list(&pods, lasting, |pod| pod.namespace()).await;
        let namespaces = BTreeSet::from_iter(found.into_iter().flatten().flatten());
        let seen = match namespaces.is_empty() {
            true => String::new(),
            false => format!(
                " (there are some in {})",
                list(namespaces.iter().map(Quote::of))
            ),
        };
        format!(
            "; run `nettrace fleet install`, add --ephemeral, or name their namespace with -n{seen}"
        )
    }

    /// Events only explain, so a user who may not read them does without.
    pub(super) async fn warnings_if_wanted(&self, namespace: &str, pods: &[AgentPod]) -> Warnings {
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

pub(super) fn by_node(pods: &[AgentPod], warnings: &Warnings, nodes: &[ClusterNode]) -> Agents {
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
