//! All that is kept of a node's capture: its own report, and the exchanges that others may complete.

use super::excerpt::{Excerpt, LocalFailure};
use crate::evidence::NodeSummary;
use crate::report::Report;

pub struct NodeAnalysis {
    pub summary: NodeSummary,
    pub report: Report,
    pub excerpts: Vec<Excerpt>,
    pub local_failures: Vec<LocalFailure>,
}
