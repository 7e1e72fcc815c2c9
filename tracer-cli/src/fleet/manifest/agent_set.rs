//! A DaemonSet of agents. Its spec stays JSON, so that fields which this client does not know
//! survive a change.

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{Metadata, NamespaceResourceScope, Resource};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CONTAINER, INSTANCE_LABEL, NAME, NAME_LABEL, managers};

/// Only kernels before 5.11 need it, and a runtime that lacks it itself cannot grant it.
pub const OPTIONAL_CAPABILITY: &str = "SYS_RESOURCE";
/// Remembers that the runtime refused it.
const REFUSED_ANNOTATION: &str = "nettrace/refused-capability";
const CAPABILITIES: &str = "/securityContext/capabilities/add";
const CAPABILITIES_FIELD: &str = "/f:spec/f:template/f:spec/f:containers/k:{\"name\":\"agent\"}\
                                  /f:securityContext/f:capabilities/f:add";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename = "DaemonSet")]
pub struct AgentSet {
    pub metadata: ObjectMeta,
    pub spec: Value,
}

impl Resource for AgentSet {
    const API_VERSION: &'static str = DaemonSet::API_VERSION;
    const GROUP: &'static str = DaemonSet::GROUP;
    const KIND: &'static str = DaemonSet::KIND;
    const VERSION: &'static str = DaemonSet::VERSION;
    const URL_PATH_SEGMENT: &'static str = DaemonSet::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl Metadata for AgentSet {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl AgentSet {
    /// The name and the label are not enough, as other software is called nettrace too.
    pub fn is_ours(&self) -> bool {
        let arguments = &self.agent()["args"];
        self.labels().get(NAME_LABEL).is_some_and(|is| is == NAME)
            && arguments[0] == "agent"
            && (arguments[1] == "idle" || arguments[1] == "monitor")
    }

    /// A new DaemonSet with the same pods.
    pub fn named(&self, name: &str) -> Self {
        let mut template = self.template().clone();
        template["metadata"]["labels"][INSTANCE_LABEL] = name.into();
        Self {
            metadata: ObjectMeta {
                name: Some(name.to_owned()),
                labels: self.metadata.labels.clone(),
                ..ObjectMeta::default()
            },
            spec: json!({
                "selector": {"matchLabels": {NAME_LABEL: NAME, INSTANCE_LABEL: name}},
                "template": template,
            }),
        }
    }

    /// A copy whose pods can run beside these: they need none of the node's ports.
    pub fn for_trial_beside(&self, running: &Self, name: &str) -> Self {
        let mut trial = self.named(name);
        trial.spec["updateStrategy"] = json!({"rollingUpdate": {"maxUnavailable": "100%"}});
        let is_taken =
            self.metrics_port().is_some() && self.metrics_port() == running.metrics_port();
        if is_taken {
            trial.listen_on(0);
        }
        trial.advertise(None);
        let mut agent = trial.agent().clone();
        remove(&mut agent, "ports");
        if is_taken {
            // They would ask the running agent, and not this one.
            for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
                remove(&mut agent, probe);
            }
        }
        trial.template_mut()["spec"]["containers"] = json!([agent]);
        trial
    }

    /// The patch that gives the cluster's DaemonSet these pods.
    pub fn patch(&self) -> Value {
        let mut template = self.template().clone();
        template["$patch"] = "replace".into();
        let refused = self.annotations().get(REFUSED_ANNOTATION);
        json!({
            "metadata": {"annotations": {REFUSED_ANNOTATION: refused}},
            "spec": {"template": template},
        })
    }

    pub fn capabilities(&self) -> Vec<&str> {
        let added = self.agent().pointer(CAPABILITIES).unwrap_or(&Value::Null);
        items(added).filter_map(Value::as_str).collect()
    }

    /// Adds those that this version needs, unless somebody else has chosen the list.
    pub fn complete_capabilities(&mut self) -> Result<()> {
        if managers(&self.metadata, CAPABILITIES_FIELD).any(|(who, has_it)| has_it && who != NAME) {
            return Ok(());
        }
        let (needed, refused) = (
            super::agents(NAME)?,
            self.annotations().get(REFUSED_ANNOTATION),
        );
        let mut all = self.capabilities();
        for capability in needed.capabilities() {
            if !all.contains(&capability) && refused.is_none_or(|name| name != capability) {
                all.push(capability);
            }
        }
        self.set_capabilities(json!(all));
        Ok(())
    }

    pub fn has_optional_capability(&self) -> bool {
        self.capabilities().contains(&OPTIONAL_CAPABILITY)
    }

    pub fn give_up_optional_capability(&mut self) {
        let mut rest = self.capabilities();
        rest.retain(|name| *name != OPTIONAL_CAPABILITY);
        self.set_capabilities(json!(rest));
        let annotations = self.annotations_mut();
        annotations.insert(REFUSED_ANNOTATION.into(), OPTIONAL_CAPABILITY.into());
    }

    fn set_capabilities(&mut self, all: Value) {
        if let Some(added) = self.agent_mut().pointer_mut(CAPABILITIES) {
            *added = all;
        }
    }

    pub fn template(&self) -> &Value {
        &self.spec["template"]
    }

    pub(super) fn template_mut(&mut self) -> &mut Value {
        &mut self.spec["template"]
    }

    pub(super) fn agent(&self) -> &Value {
        let mut containers = items(&self.template()["spec"]["containers"]);
        let agent = containers.find(|container| container["name"] == CONTAINER);
        agent.unwrap_or(&Value::Null)
    }

    /// Only for a set that [`Self::is_ours`].
    pub(super) fn agent_mut(&mut self) -> &mut Value {
        let containers = &mut self.template_mut()["spec"]["containers"];
        let index = items(containers).position(|container| container["name"] == CONTAINER);
        &mut containers[index.unwrap_or_default()]
    }
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn remove(object: &mut Value, key: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::manifest::agents;

    fn lacking_the_capability_by_choice_of(manager: &str) -> AgentSet {
        let mut set = agents(NAME).unwrap();
        set.give_up_optional_capability();
        set.metadata.annotations = None;
        let agent = json!({"f:securityContext": {"f:capabilities": {"f:add": {}}}});
        let pod = json!({"f:spec": {"f:containers": {"k:{\"name\":\"agent\"}": agent}}});
        let entries = json!([{"manager": manager, "fieldsV1": {"f:spec": {"f:template": pod}}}]);
        set.metadata.managed_fields = serde_json::from_value(entries).unwrap();
        set
    }

    #[test]
    fn an_upgrade_adds_a_capability_unless_the_user_or_the_runtime_ruled_it_out() {
        let has_it_afterwards = |mut set: AgentSet| {
            set.complete_capabilities().unwrap();
            set.has_optional_capability()
        };
        let mut refused = agents(NAME).unwrap();
        assert!(refused.has_optional_capability());
        refused.give_up_optional_capability();

        assert!(has_it_afterwards(lacking_the_capability_by_choice_of(NAME)));
        assert!(!has_it_afterwards(lacking_the_capability_by_choice_of(
            "kubectl-edit"
        )));
        assert!(!has_it_afterwards(refused));
    }

    #[test]
    fn another_program_of_the_same_name_is_not_ours() {
        let mut set = agents(NAME).unwrap();
        assert!(set.is_ours());
        set.agent_mut()["args"] = json!(["--drop"]);
        assert!(!set.is_ours());
    }

    #[test]
    fn a_trial_takes_no_port_that_the_running_agents_hold() {
        let mut running = agents(NAME).unwrap();
        running.set_metrics_port(Some(9753));
        let mut moved = running.clone();
        moved.set_metrics_port(Some(9800));

        let trial = running.for_trial_beside(&running, "trial");
        assert_eq!(trial.metrics_port(), Some(0));
        assert!(!trial.template().to_string().contains("9753"));
        let trial = moved.for_trial_beside(&running, "trial");
        assert_eq!(trial.metrics_port(), Some(9800));
    }
}
