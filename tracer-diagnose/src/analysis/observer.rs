//! Lets a watch that never ends act on each exchange, with no report to wait for.

use std::sync::Arc;

use tracer_model::node::Node;
use tracer_model::record::Visibility;

use super::Analysis;
use crate::evidence::Case;
use crate::finding::Finding;

/// Against an older baseline, any counter would have risen.
const MAX_BASELINE_AGE_NS: u64 = 600_000_000_000;

pub trait Observer {
    /// `nodes` are the case's baseline and node, to keep if wanted.
    fn judged(&mut self, case: &Case, finding: Option<&Finding>, nodes: [&Arc<Node>; 2]);
    fn lost(&mut self, events: u64);
}

impl Analysis {
    pub fn observe(&mut self, observer: impl Observer + 'static) {
        self.tally.observer = Some(Box::new(observer));
    }

    pub fn visibility(&self) -> &Visibility {
        &self.visibility
    }

    /// Call it before the node is replaced by `next`.
    pub(super) fn keep_the_baseline_recent(&mut self, next: &Node) {
        let age = next.taken_ns.saturating_sub(self.baseline().taken_ns);
        if self.tally.observer.is_some() && age > MAX_BASELINE_AGE_NS {
            self.baseline = Some(self.node.clone());
        }
    }
}
