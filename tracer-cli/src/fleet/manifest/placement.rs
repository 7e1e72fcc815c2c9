//! The nodes that get an agent, as a DaemonSet's affinity.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use serde_json::{Value, json};

use super::agent_set::{AgentSet, items, remove};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const NAME_FIELD: &str = "metadata.name";

/// Those that meet both conditions.
#[derive(Default)]
pub struct Placement {
    pub labels: Vec<LabelSelectorRequirement>,
    /// Empty stands for any.
    pub names: Vec<String>,
}

impl Placement {
    fn terms(&self) -> Vec<Value> {
        let by_labels = (!self.labels.is_empty()).then(|| json!({"matchExpressions": self.labels}));
        if self.names.is_empty() {
            return Vec::from_iter(by_labels);
        }
        // A field may be matched against one value only, and terms are alternatives.
        let term = |name| {
            let mut term = by_labels.clone().unwrap_or_default();
            term["matchFields"] = json!([{"key": NAME_FIELD, "operator": "In", "values": [name]}]);
            term
        };
        self.names.iter().map(term).collect()
    }
}

impl AgentSet {
    pub(super) fn place(&mut self, placement: &Placement) {
        let (pod, terms) = (&mut self.template_mut()["spec"], placement.terms());
        if !terms.is_empty() {
            pod["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": terms});
        } else if let Some(affinity) = pod.pointer_mut("/affinity/nodeAffinity") {
            remove(affinity, REQUIRED);
        }
    }

    pub(super) fn describe_nodes(&self) -> String {
        let pod = &self.template()["spec"];
        let terms = items(&pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]);
        let terms = terms.map(|term| {
            let conditions = items(&term["matchFields"]).chain(items(&term["matchExpressions"]));
            Vec::from_iter(conditions.map(describe)).join(" and ")
        });
        let mut text = Vec::from_iter(terms).join(", ");
        if text.is_empty() {
            text.push_str("all");
        }
        let selector = pod["nodeSelector"].as_object().into_iter().flatten();
        for (key, value) in selector.filter(|(key, _)| *key != "kubernetes.io/os") {
            text += &format!(" with {key}={}", value.as_str().unwrap_or_default());
        }
        text
    }
}

/// As a label selector would say it.
fn describe(condition: &Value) -> String {
    let [key, operator] = ["key", "operator"].map(|it| condition[it].as_str().unwrap_or_default());
    let values = Vec::from_iter(items(&condition["values"]).filter_map(Value::as_str)).join(",");
    match operator {
        "In" if key == NAME_FIELD => values,
        "Exists" => key.to_owned(),
        "DoesNotExist" => format!("!{key}"),
        _ => format!("{key} {} ({values})", operator.to_lowercase()),
    }
}
