//! `deploy/nettrace.yaml`, with the operator's choices filled in.

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use serde::Deserialize;
use serde_json::{Value, json};

const SOURCE: &str = include_str!("../../../deploy/nettrace.yaml");

pub const DEFAULT_IMAGE: &str = "localhost/nettrace:dev";
pub const DEFAULT_METRICS_PORT: u16 = 9753;
/// The namespace, the DaemonSet, and the value of [`NAME_LABEL`].
pub const NAME: &str = "nettrace";
pub const CONTAINER: &str = "agent";
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
/// Marks a namespace that was made for one run.
pub const EPHEMERAL_LABEL: &str = "nettrace/ephemeral";

pub struct Manifest {
    pub image: String,
    pub placement: Placement,
    /// Turns monitor mode on.
    pub metrics_port: Option<u16>,
}

/// The nodes that get an agent: those that meet both conditions.
#[derive(Default)]
pub struct Placement {
    pub labels: Vec<LabelSelectorRequirement>,
    /// Empty stands for any.
    pub names: Vec<String>,
}

impl Manifest {
    /// The Namespace and the DaemonSet.
    pub(super) fn objects(&self, namespace_name: &str, name: &str) -> Result<[Value; 2]> {
        let mut documents = serde_yaml_ng::Deserializer::from_str(SOURCE).map(Value::deserialize);
        let mut next = || documents.next().context("the built-in manifest is short");
        let (mut namespace, mut agents) = (next()??, next()??);
        namespace["metadata"]["name"] = namespace_name.into();
        if name != NAME {
            namespace["metadata"]["labels"][EPHEMERAL_LABEL] = "true".into();
        }
        agents["metadata"]["namespace"] = namespace_name.into();
        agents["metadata"]["name"] = name.into();
        agents["spec"]["selector"]["matchLabels"][INSTANCE_LABEL] = name.into();

        let pod = &mut agents["spec"]["template"];
        pod["metadata"]["labels"][INSTANCE_LABEL] = name.into();
        if let Some(terms) = self.placement.terms() {
            pod["spec"]["affinity"] = json!({"nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms},
            }});
        }
        let container = &mut pod["spec"]["containers"][0];
        container["image"] = self.image.as_str().into();
        if let Some(port) = self.metrics_port {
            let listen = format!("--port={port}");
            container["args"] = json!(["agent", "monitor", "--address=$(NODE_IP)", listen]);
            container["ports"] = json!([{"name": "metrics", "containerPort": port}]);
            pod["metadata"]["annotations"] =
                json!({"prometheus.io/scrape": "true", "prometheus.io/port": port.to_string()});
        }
        Ok([namespace, agents])
    }
}

impl Placement {
    fn terms(&self) -> Option<Vec<Value>> {
        if self.names.is_empty() {
            let term = json!({"matchExpressions": self.labels});
            return (!self.labels.is_empty()).then(|| vec![term]);
        }
        // A field may be matched against one value only, and terms are alternatives.
        let term = |name| {
            let is_named = json!({"key": "metadata.name", "operator": "In", "values": [name]});
            json!({"matchExpressions": self.labels, "matchFields": [is_named]})
        };
        Some(self.names.iter().map(term).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_choices_it_is_the_file_in_deploy() {
        let manifest = Manifest {
            image: DEFAULT_IMAGE.to_owned(),
            placement: Placement::default(),
            metrics_port: None,
        };
        let in_the_file: Vec<_> = serde_yaml_ng::Deserializer::from_str(SOURCE)
            .map(|document| Value::deserialize(document).unwrap())
            .collect();
        assert_eq!(manifest.objects(NAME, NAME).unwrap()[..], in_the_file);
    }
}
