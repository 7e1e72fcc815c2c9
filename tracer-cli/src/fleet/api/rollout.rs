//! How far a DaemonSet has come in starting the agents of its latest template.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;
use tracer_model::text::{HostName, text};

use super::agents::{AgentPod, by_node};
use super::cluster::Cluster;
use super::readiness::Condition;
use crate::fleet::absence::Absence;
use crate::fleet::manifest::{DEFAULT_ACCOUNT, GENERATION_ANNOTATION, Installation};

/// How runc and crun say that they lack a capability which a container asks for.
const CAPABILITY_REFUSALS: [&str; 2] = ["unable to apply caps", "capset"];
const POD_SECURITY_REFUSAL: &str = "violates PodSecurity";
/// OpenShift goes on to list every SCC that it tried.
const SCC_REFUSAL: &str = "unable to validate against any security context constraint";

#[derive(Default)]
pub struct Rollout {
    pub wanted: usize,
    /// Node and pod, for each agent that runs.
    pub running: Vec<(HostName, String)>,
    /// Node and reason, for each agent that does not.
    pub obstacles: Vec<(HostName, Absence)>,
    /// The same for each that has ever ended, though it may run again.
    pub crashes: Vec<(HostName, Absence)>,
    /// The nodes whose agent the scheduler has not placed.
    pub unscheduled: Vec<HostName>,
    /// The nodes where an agent of an earlier template still runs.
    pub outdated: Vec<HostName>,
    /// Waiting longer would change nothing.
    pub is_settled: bool,
    /// It has no pod, and its latest warning is that admission turned one away.
    pub is_refused: bool,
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
            self.running.len() + self.obstacles.len() + self.outdated.len() > 0,
            "no agent's pod was made: {why}"
        );
        Ok(())
    }

    pub fn node_that_refuses_capabilities(&self) -> Option<&str> {
        let is_refusal = |why: String| CAPABILITY_REFUSALS.iter().any(|it| why.contains(it));
        let mut failures = self.obstacles.iter().chain(&self.crashes);
        let refusing = failures.find(|(_, why)| is_refusal(why.to_string()));
        refusing.map(|(node, _)| node.as_str())
    }
}

impl Cluster {
    pub async fn rollout(&self, of: &Installation) -> Result<Rollout> {
        let sets = self.within::<DaemonSet>(&of.namespace);
        let set = self.get(&sets, &of.name).await?;
        let set = set.context("the DaemonSet was deleted meanwhile")?;
        let status = set.status.clone().unwrap_or_default();
        let wanted = usize::try_from(status.desired_number_scheduled).unwrap_or(0);
        let is_observed = status.observed_generation >= set.metadata.generation;
        let template = set.annotations().get(GENERATION_ANNOTATION);
        // A return to an earlier template keeps that one's pods, with their old generation.
        let are_all_updated =
            is_observed && status.updated_number_scheduled >= Some(status.desired_number_scheduled);
        let is_current = |pod: &AgentPod| {
            template.is_none()
                || pod.generation.as_ref() == template
                || (are_all_updated && pod.condition != Condition::Terminating)
        };
        let all = self.agent_pods(&of.namespace, Some(&of.name)).await?;
        let (pods, earlier): (Vec<_>, Vec<_>) = all.into_iter().partition(is_current);

        let warnings = self.warnings_if_wanted(&of.namespace, &pods).await;
        let refusal = set.uid().and_then(|uid| warnings.0.get(&uid).cloned());
        let is_of_admission =
            |why: &String| why.contains(POD_SECURITY_REFUSAL) || why.contains(SCC_REFUSAL);
        let is_refused =
            pods.is_empty() && earlier.is_empty() && refusal.as_ref().is_some_and(is_of_admission);
        let agents = by_node(&pods, &warnings, &self.nodes().await?);
        let is_on_its_way = |pod: &AgentPod| {
            let has_no_obstacle = match pod.condition {
                Condition::Starting => !warnings.0.contains_key(&pod.uid),
                Condition::Unready => pod.last_crash.is_none(),
                _ => false,
            };
            has_no_obstacle && !matches!(agents.get(&pod.node), Some(Err(Absence::Down(_))))
        };
        let is_waiting = pods.iter().any(is_on_its_way);
        let crash = |pod: &AgentPod| {
            let why = text!("its pod is {}", pod.last_crash.as_ref()?);
            Some((pod.node.clone(), Absence::NotStarted(why)))
        };
        let mut rollout = Rollout {
            wanted,
            crashes: pods.iter().filter_map(crash).collect(),
            unscheduled: nodes_of(&pods, |pod| !pod.is_scheduled),
            outdated: nodes_of(&earlier, |pod| pod.condition == Condition::Ready),
            is_settled: is_observed && pods.len() >= wanted && !is_waiting,
            is_refused,
            refusal: refusal.map(|why| with_remedy(why, &set)),
            ..Rollout::default()
        };
        for (node, agent) in agents {
            match agent {
                Ok(pod) => rollout.running.push((node, pod)),
                Err(why) => rollout.obstacles.push((node, why)),
            }
        }
        Ok(rollout)
    }
}

fn with_remedy(refusal: String, set: &DaemonSet) -> String {
    if !refusal.contains(SCC_REFUSAL) {
        return refusal;
    }
    let pod = set.spec.as_ref().and_then(|it| it.template.spec.as_ref());
    let account = pod.and_then(|it| it.service_account_name.as_deref());
    let (account, namespace) = (
        account.unwrap_or(DEFAULT_ACCOUNT),
        set.namespace().unwrap_or_default(),
    );
    format!(
        "OpenShift is \"{SCC_REFUSAL}\", as ServiceAccount {namespace}/{account} may not use the \
         privileged one. nettrace grants that when its user may, as an administrator or with the \
         role nettrace-install-openshift. With Helm set openshift=true, and with kustomize add the \
         component deploy/openshift"
    )
}

fn nodes_of(pods: &[AgentPod], is_meant: fn(&AgentPod) -> bool) -> Vec<HostName> {
    let meant = pods.iter().filter(|pod| is_meant(pod));
    meant.map(|pod| pod.node.clone()).collect()
}
