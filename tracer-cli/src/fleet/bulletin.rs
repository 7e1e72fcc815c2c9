//! What a watch of everything tells while it runs. The report is made from the captures alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tracer_diagnose::finding::Finding;
use tracer_diagnose::report::DestinationReport;
use tracer_model::text::{Quote, text};
use tracer_report::one_line;

/// A node's first rows, which are enough for a terminal's table of all nodes.
const MAX_ROWS: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub enum Bulletin {
    Met(Announcement),
    Table(Vec<Row>),
}

/// A failure that has been met for the first time.
#[derive(Debug, Serialize, Deserialize)]
pub struct Announcement {
    pub line: String,
    pub is_decisive: bool,
    pub finding: serde_json::Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    name: String,
    incoming: bool,
    counts: [u64; 3],
    latencies: BTreeMap<u64, u64>,
}

impl Announcement {
    pub fn of(finding: &Finding) -> Self {
        Self {
            line: one_line(finding),
            is_decisive: finding.is_decisive(),
            finding: serde_json::to_value(finding).unwrap_or_default(),
        }
    }
}

impl Bulletin {
    pub fn table(all: Vec<DestinationReport>) -> Self {
        let row = |one: DestinationReport| Row {
            name: one.name.to_string(),
            incoming: one.incoming,
            counts: [one.attempts, one.failures, one.retries],
            latencies: one.latencies,
        };
        Self::Table(all.into_iter().take(MAX_ROWS).map(row).collect())
    }
}

impl From<Row> for DestinationReport {
    fn from(
        Row {
            name,
            incoming,
            counts: [attempts, failures, retries],
            latencies,
        }: Row,
    ) -> Self {
        Self {
            name: text!("{}", Quote::from(name)),
            incoming,
            attempts,
            failures,
            retries,
            latencies,
            ..Self::default()
        }
    }
}
