//! What the node's state alone says. No packet backs it, so nothing here is proven.

use tracer_model::node::Node;
use tracer_model::text::Text;

use super::by_rank;
use super::faults::rank;
use crate::finding::Finding;

/// The findings, root causes first, without those that another explains.
pub fn examine(node: &Node) -> Vec<Finding> {
    let mut findings: Vec<_> = by_rank()
        .filter_map(|cause| cause.checks.node?(node))
        .collect();
    let explained: Vec<_> = findings.iter().flat_map(|one| one.cause.explains).collect();
    findings.retain(|finding| !explained.contains(&&finding.cause));
    rank(findings)
}

/// What would become a fault, and is none yet.
pub fn warnings(node: &Node) -> impl Iterator<Item = Text> {
    by_rank().filter_map(|cause| cause.checks.node_note?(node))
}
