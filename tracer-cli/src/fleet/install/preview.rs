//! `fleet install --dry-run`: the objects as `install` would leave them, for kubectl to apply.

use anyhow::Result;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube::config::{Kubeconfig, KubeconfigError};
use serde_json::{Value, json};

use super::{APPLIED_ANNOTATION, Installation, namespace};
use crate::fleet::api::{Access, Cluster};
use crate::fleet::manifest::{self, AgentSet, Choices, GENERATION_ANNOTATION, Grant, Setting};

/// Every cluster has these, and their Pod Security level is not ours to lower.
const BUILT_IN_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

pub struct Preview {
    pub objects: Vec<Value>,
    pub settings: Vec<Setting>,
}

impl Preview {
    pub fn yaml(&self) -> Result<String> {
        Ok(serde_saphyr::to_string_multiple(&self.objects)?)
    }
}

impl Access {
    /// Whether kubectl would have a cluster to go to, even one that this client cannot use.
    pub fn has_a_default() -> bool {
        match Kubeconfig::read() {
            Ok(file) => file.current_context.is_some_and(|name| !name.is_empty()),
            Err(KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)) => false,
            Err(_) => true,
        }
    }
}

impl Installation {
    /// Only reads.
    pub async fn preview(&self, cluster: &Cluster, choices: &Choices) -> Result<Preview> {
        let before = self.read(cluster).await?;
        let after = match &before {
            Some(before) => self.changed(before, choices)?,
            None => choices.applied_to(manifest::agents_to_apply()?)?,
        };
        let has_namespace =
            before.is_some() || namespace::is_there(cluster, &self.namespace).await?;
        let needs_grant = self.needs_grant(cluster, choices, &after).await?;
        self.assemble(before.as_ref(), after, has_namespace, needs_grant)
    }

    /// Of a first installation.
    pub fn preview_offline(&self, choices: &Choices) -> Result<Preview> {
        choices.placement.iter().try_for_each(|it| it.check())?;
        let agents = choices.applied_to(manifest::agents_to_apply()?)?;
        let has_namespace = BUILT_IN_NAMESPACES.contains(&&*self.namespace);
        self.assemble(None, agents, has_namespace, choices.openshift)
    }

    fn assemble(
        &self,
        before: Option<&AgentSet>,
        mut after: AgentSet,
        has_namespace: bool,
        needs_grant: bool,
    ) -> Result<Preview> {
        let mut objects = Vec::new();
        if !has_namespace {
            objects.push(json!(manifest::namespace(&self.namespace)?));
        }
        if needs_grant {
            let Grant { account, binding } = Grant::to(self)?;
            objects.extend([json!(account), json!(binding)]);
            after.run_as(&self.name);
        }
        let settings = Setting::all(before, &after);
        if let Some(before) = before {
            mark_removals(&before.spec, &mut after.spec);
        }
        let mut annotations = after.annotations().clone();
        annotations
            .retain(|name, _| ![APPLIED_ANNOTATION, GENERATION_ANNOTATION].contains(&&**name));
        let metadata = ObjectMeta {
            name: Some(self.name.clone()),
            namespace: Some(self.namespace.clone()),
            labels: after.metadata.labels,
            annotations: Some(annotations).filter(|all| !all.is_empty()),
            ..ObjectMeta::default()
        };
        objects.push(json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": after.spec,
        }));
        Ok(Preview { objects, settings })
    }
}

/// `kubectl apply` keeps a field that it did not set itself, unless that is given as null.
fn mark_removals(before: &Value, after: &mut Value) {
    match (before, after) {
        (Value::Object(before), Value::Object(after)) => {
            for (key, old) in before {
                mark_removals(old, after.entry(key).or_insert(Value::Null));
            }
        }
        (Value::Array(before), after) if !before.is_empty() && *after == json!([]) => {
            *after = Value::Null;
        }
        (Value::Array(before), Value::Array(after)) => {
            let pairs = before.iter().zip(after);
            let named =
                pairs.filter(|(old, new)| old["name"].is_string() && old["name"] == new["name"]);
            named.for_each(|(old, new)| mark_removals(old, new));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(namespace: &str, openshift: bool) -> Vec<Value> {
        let choices = Choices {
            openshift,
            ..Choices::default()
        };
        let preview = Installation::lasting(Some(namespace)).preview_offline(&choices);
        let objects = preview.unwrap().objects.into_iter();
        objects.map(|object| object["kind"].clone()).collect()
    }

    #[test]
    fn a_namespace_that_every_cluster_has_is_not_made_privileged() {
        assert_eq!(kinds("kube-system", false), ["DaemonSet"]);
        assert_eq!(
            kinds("tools", true),
            ["Namespace", "ServiceAccount", "RoleBinding", "DaemonSet"]
        );
    }

    #[test]
    fn what_a_change_takes_away_is_null() {
        let before = json!({
            "notes": {"gone": "1", "kept": "2"},
            "containers": [{"name": "agent", "ports": [1], "args": ["a", "b"]}],
            "terms": [{"fields": 1}],
        });
        let mut after = json!({
            "notes": {"kept": "2"},
            "containers": [{"name": "agent", "ports": [], "args": ["c"]}],
            "terms": [{"labels": 1}],
        });
        mark_removals(&before, &mut after);
        let marked = json!({
            "notes": {"gone": null, "kept": "2"},
            "containers": [{"name": "agent", "ports": null, "args": ["c"]}],
            "terms": [{"labels": 1}],
        });
        assert_eq!(after, marked);
    }
}
