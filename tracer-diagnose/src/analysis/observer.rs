//! Lets a watch that never ends act on each exchange, with no report to wait for.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use tracer_model::node::Node;
use tracer_model::record::Visibility;

use super::Analysis;
use crate::evidence::Case;
use crate::finding::Finding;
use crate::journey::Exchange;

/// Against an older baseline, any counter would have risen.
const MAX_BASELINE_AGE_NS: u64 = 600_000_000_000;

pub trait Observer {
    fn surveyed(&mut self, node: &Node);
    /// The others are not judged, and no reading of the node is made for them.
    fn cares_about(&self, exchange: &Exchange, node: &Node) -> bool;
    /// `nodes` are the case's baseline and node, to keep if wanted.
    fn judged(&mut self, case: &Case, finding: Option<&Finding>, nodes: [&Arc<Node>; 2]);
    fn lost(&mut self, events: u64);
    /// Each exchange that has ended so far has been judged.
    fn tick(&mut self, node: &Node);
}

impl Analysis {
    pub fn observe(&mut self, mut observer: impl Observer + 'static) {
        observer.surveyed(&self.node);
        self.tally.observer = Some(Box::new(observer));
    }

    pub fn visibility(&self) -> &Visibility {
        &self.visibility
    }

    /// Those whose own rules the next reading of the node should take in.
    pub fn servers_in_question(&self) -> BTreeSet<SocketAddr> {
        const MAX_SERVERS: usize = 256;
        let failing = self
            .assembler
            .open()
            .filter(|one| !one.fate(&self.node).outcome.is_success());
        failing.map(|one| one.server).take(MAX_SERVERS).collect()
    }

    /// Call it before the node is replaced by `next`.
    pub(super) fn tell_the_observer_of(&mut self, next: &Node) {
        let age = next.taken_ns.saturating_sub(self.baseline().taken_ns);
        let Some(observer) = &mut self.tally.observer else {
            return;
        };
        observer.surveyed(next);
        if age > MAX_BASELINE_AGE_NS {
            self.baseline = Some(self.node.clone());
        }
    }
}
