//! The nodes that the operator asked about.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use kube::ResourceExt;
use kube::api::ListParams;
use tracer_model::text::{HostName, list};

use super::cluster::Cluster;
use super::nodes::ClusterNode;

pub struct Selection {
    /// A label selector, as kubectl takes it.
    pub labels: Option<String>,
    /// Empty stands for any.
    pub names: Vec<String>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.labels.is_none() && self.names.is_empty()
    }

    /// The names of those of `nodes` that it selects: at least one.
    pub async fn among(&self, cluster: &Cluster, nodes: &[ClusterNode]) -> Result<Vec<HostName>> {
        let mut names: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
        let wanted: Vec<HostName> = self.names.iter().map(|name| name.as_str().into()).collect();
        if let Some(unknown) = wanted.iter().find(|name| !names.contains(name)) {
            bail!(
                "there is no Linux node {unknown}; the cluster has {}",
                list(&names)
            );
        }
        names.retain(|name| wanted.is_empty() || wanted.contains(name));
        if let Some(labels) = &self.labels {
            let (all, filter) = (cluster.all::<Node>(), ListParams::default().labels(labels));
            let matching = cluster
                .list(&all, filter, |node| node.name_any().into())
                .await?;
            names.retain(|name| matching.contains(name));
            ensure!(!names.is_empty(), "no Linux node matches '{labels}'");
        }
        ensure!(!names.is_empty(), "the cluster has no Linux node");
        Ok(names)
    }

    /// The selector as a DaemonSet's affinity wants it. [`Self::among`] has the API check it.
    pub fn requirements(&self) -> Vec<LabelSelectorRequirement> {
        let mut is_in_set = false;
        let terms = self.labels.as_deref().unwrap_or_default().split(|c| {
            is_in_set = (is_in_set || c == '(') && c != ')';
            c == ',' && !is_in_set
        });
        let terms = terms.map(str::trim).filter(|term| !term.is_empty());
        terms.map(requirement).collect()
    }
}

fn requirement(term: &str) -> LabelSelectorRequirement {
    let new = |key: &str, operator: &str, values: Option<&str>| LabelSelectorRequirement {
        key: key.trim().to_owned(),
        operator: operator.to_owned(),
        values: values.map(|all| all.split(',').map(|one| one.trim().to_owned()).collect()),
    };
    if let Some((before, set)) = term.split_once('(') {
        let (before, set) = (before.trim_end(), Some(set.trim_end_matches(')')));
        return match before.strip_suffix(" notin") {
            Some(key) => new(key, "NotIn", set),
            None => new(before.trim_end_matches(" in"), "In", set),
        };
    }
    let signs = [
        ("!=", "NotIn"),
        ("==", "In"),
        ("=", "In"),
        (">", "Gt"),
        ("<", "Lt"),
    ];
    let comparison = signs.into_iter().find_map(|(sign, operator)| {
        let (key, value) = term.split_once(sign)?;
        Some(new(key, operator, Some(value)))
    });
    comparison.unwrap_or_else(|| match term.strip_prefix('!') {
        Some(key) => new(key, "DoesNotExist", None),
        None => new(term, "Exists", None),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_selector_becomes_an_affinity() {
        let selection = Selection {
            labels: Some("a=1, b!=2,c==3,zone in (x, y),d notin (z),gpu,!spot".to_owned()),
            names: Vec::new(),
        };
        let spelled = selection.requirements().into_iter().map(|one| {
            let values = one.values.unwrap_or_default().join("|");
            format!("{} {} {values}", one.key, one.operator)
        });
        assert_eq!(
            spelled.collect::<Vec<_>>().join(";"),
            "a In 1;b NotIn 2;c In 3;zone In x|y;d NotIn z;gpu Exists ;spot DoesNotExist "
        );
    }
}
