//! The table of `watch`: attempts, failures and latency for each destination.

use std::time::Duration;

use tracer_diagnose::report::DestinationReport;
use tracer_model::text::{count, span};

pub const HEADINGS: [&str; 6] = [
    "Destination",
    "Attempts",
    "Failures",
    "Retries",
    "Median",
    "99%",
];

#[derive(Default)]
pub struct Destinations {
    pub rows: Vec<DestinationRow>,
    /// "3 more destinations", if there was no room for all.
    pub left_out: Option<String>,
}

pub struct DestinationRow {
    pub cells: [String; 6],
    pub has_failed: bool,
}

impl Destinations {
    pub fn of(all: &[DestinationReport], limit: usize) -> Self {
        let time = |micros: Option<u64>| match micros {
            None => "–".to_owned(),
            Some(micros @ ..1000) => format!("{micros} µs"),
            Some(micros) => span(Duration::from_micros(micros)).to_string(),
        };
        let row = |one: &DestinationReport| DestinationRow {
            cells: [
                format!(
                    "{}{}",
                    one.name,
                    if one.incoming { " (incoming)" } else { "" }
                ),
                one.attempts.to_string(),
                one.failures.to_string(),
                one.retries.to_string(),
                time(one.latency_p50_us),
                time(one.latency_p99_us),
            ],
            has_failed: one.failures > 0,
        };
        let more = all.len().saturating_sub(limit);
        Self {
            rows: all.iter().take(limit).map(row).collect(),
            left_out: (more > 0).then(|| format!("and {}", count(more, "more destination"))),
        }
    }
}
