//! The agents' Kubernetes objects: those of `deploy/`, and those found in a cluster.

mod agent_set;
mod choices;
mod grant;
mod helm;
mod monitor_mode;
mod placement;

pub use agent_set::{AgentSet, OPTIONAL_CAPABILITY};
use anyhow::{Context, Result};
pub use choices::{Choices, Setting};
pub use grant::{DEFAULT_ACCOUNT, Grant};
pub use helm::Release;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
pub use placement::Placement;
use serde::de::DeserializeOwned;

const SOURCE: &str = include_str!("../../../../deploy/nettrace.yaml");

pub const DEFAULT_IMAGE: &str = "localhost/nettrace:dev";
pub const DEFAULT_METRICS_PORT: u16 = 9753;
/// The namespace, the DaemonSet, the field manager, and the value of [`NAME_LABEL`].
pub const NAME: &str = "nettrace";
pub const CONTAINER: &str = "agent";
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
/// Marks a namespace or a DaemonSet that was made for one run.
pub const EPHEMERAL_LABEL: &str = "nettrace/ephemeral";
/// The API server's count of a DaemonSet's templates.
pub const GENERATION_ANNOTATION: &str = "deprecated.daemonset.template.generation";

/// One DaemonSet of agents, which need not exist yet.
pub struct Installation {
    pub namespace: String,
    pub name: String,
}

pub(super) fn namespace(name: &str) -> Result<Namespace> {
    let mut namespace: Namespace = document(SOURCE, 0)?;
    namespace.metadata.name = Some(name.to_owned());
    Ok(namespace)
}

/// Just as the file has them.
pub(super) fn agents_to_apply() -> Result<AgentSet> {
    document(SOURCE, 1)
}

pub(super) fn agents(name: &str) -> Result<AgentSet> {
    let mut agents = agents_to_apply()?.named(name);
    // The file's limit guards those who apply it directly. `install` tries each change out first,
    // and nodes that are down must not hold that change back.
    agents.spec["updateStrategy"]["rollingUpdate"]["maxUnavailable"] = "100%".into();
    Ok(agents)
}

/// Who has set the fields of an object, and whether `field` is among them.
pub(super) fn managers<'a>(
    of: &'a ObjectMeta,
    field: &'a str,
) -> impl Iterator<Item = (&'a str, bool)> {
    of.managed_fields.iter().flatten().map(move |entry| {
        let fields = entry.fields_v1.as_ref();
        let has_it = fields.is_some_and(|all| all.0.pointer(field).is_some());
        (entry.manager.as_deref().unwrap_or_default(), has_it)
    })
}

fn document<T: DeserializeOwned>(source: &str, index: usize) -> Result<T> {
    let documents: Vec<serde_json::Value> = serde_saphyr::from_str_multiple(source)?;
    let found = documents
        .get(index)
        .context("the built-in manifest is short")?;
    Ok(T::deserialize(found)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_choices_the_pods_are_those_of_the_file_in_deploy() {
        let in_the_file = agents_to_apply().unwrap();
        let ours = Choices::default()
            .applied_to(agents(NAME).unwrap())
            .unwrap();
        assert_eq!(ours.template(), in_the_file.template());
        assert_eq!(ours.spec["selector"], in_the_file.spec["selector"]);
        assert_eq!(ours.agent()["image"], DEFAULT_IMAGE);
    }
}
