//! The nodes that get an agent, as a DaemonSet's affinity.

use anyhow::{Result, ensure};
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
    /// The syntax, for when there is no API server to check it.
    pub fn check(&self) -> Result<()> {
        for name in &self.names {
            ensure!(is_domain(name), "'{name}' is not a node's name");
        }
        for LabelSelectorRequirement {
            key,
            operator,
            values,
        } in &self.labels
        {
            let is_key = match key.split_once('/') {
                Some((prefix, name)) => is_domain(prefix) && is_label(name),
                None => is_label(key),
            };
            ensure!(is_key, "the selector's '{key}' is not a label's name");
            for value in values.iter().flatten() {
                let is_value = match &**operator {
                    "Gt" | "Lt" => value.parse::<u64>().is_ok(),
                    _ => value.is_empty() || is_label(value),
                };
                ensure!(is_value, "the selector cannot compare {key} with '{value}'");
            }
        }
        Ok(())
    }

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

fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_domain(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253 && text.split('.').all(|part| is_word(part, is_plain, "-"))
}

fn is_word(text: &str, is_plain: fn(char) -> bool, inside: &str) -> bool {
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || inside.contains(c))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::Selection;

    fn is_valid(labels: &str, name: &str) -> bool {
        let selection = Selection {
            labels: Some(labels.to_owned()),
            names: vec![name.to_owned()],
        };
        let placement = Placement {
            labels: selection.requirements(),
            names: selection.names,
        };
        placement.check().is_ok()
    }

    #[test]
    fn a_malformed_selector_or_name_is_refused() {
        let good = "example.com/pool=GPU_1,empty=,zone in (a, b),!spot,cores>4";
        assert!(is_valid(good, "ip-10-0-0-1.internal"));
        for labels in ["a b", "a=b=c", "=x", "a/b/c", "cores>many", "a=$(id)", "!"] {
            assert!(!is_valid(labels, "node-1"), "{labels}");
        }
        for name in ["", "Node", "a b", "a..b"] {
            assert!(!is_valid("a=b", name), "{name}");
        }
    }
}
