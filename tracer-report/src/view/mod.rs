//! What a report has to say, in plain strings. Text, Markdown and HTML only lay it out.
//!
//! The strings are as strangers wrote them: each renderer makes them printable as it writes.

mod check_grid;

mod context;
mod destinations;
mod finding;
mod grid;
mod journey;
mod nodes;
mod prominence;
mod steps;
mod table;

use std::time::{Duration, UNIX_EPOCH};

pub use check_grid::{CheckCell, CheckGrid};
pub use context::Context;
pub use destinations::{Destinations, HEADINGS};
pub use finding::{Body, FindingView, Part, Topic, one_line};
pub use grid::{Column, Grid, Limits, Score};
pub use journey::{HopView, Journey, PacketView, Repeats};
pub use nodes::Nodes;
pub use steps::{StepStatus, StepView};
pub use table::{CheckStatus, TableLine, in_words};
use tracer_diagnose::report::Report;
pub use tracer_diagnose::report::{HopKind, Status};
use tracer_model::text::count;

const MAX_DESTINATIONS: usize = 12;

pub struct View {
    pub is_verbose: bool,
    pub status: Status,
    pub headline: String,
    /// The first finding's summary, unless a table tells them all.
    pub lead: Option<String>,
    pub node: String,
    /// When the first exchange began.
    pub started: Option<String>,
    pub is_redacted: bool,
    pub steps: Vec<StepView>,
    /// Empty but for `fleet check` and `--recent`.
    pub table: Vec<TableLine>,
    pub check_grid: CheckGrid,
    /// Empty but for `watch`.
    pub destinations: Destinations,
    pub findings: Vec<FindingView>,
    /// One for each exchange.
    pub journeys: Vec<Journey>,
    /// The index of the healthy example, which only a report without findings has.
    example: Option<usize>,
    pub grid: Grid,
    /// `None` for a report of one node.
    pub nodes: Option<Nodes>,
    /// A line for each backend of one node's clients, if they differ or with `-v`.
    pub backends: Vec<String>,
    pub context: Context,
}

impl View {
    pub fn of(report: &Report, verbose: bool) -> Self {
        let findings = report.findings.iter().enumerate();
        let findings: Vec<_> = findings
            .map(|(rank, finding)| {
                let is_prominent = prominence::is_prominent(report, rank, verbose);
                FindingView::of(finding, report, is_prominent)
            })
            .collect();
        let context = Context::of(report);
        Self {
            is_verbose: verbose,
            status: report.status,
            headline: report.headline.to_string(),
            lead: findings
                .first()
                .filter(|_| !has_a_table(report))
                .map(|first| first.summary.clone()),
            node: report.node.to_string(),
            started: started(report),
            is_redacted: report.is_redacted(),
            steps: StepView::all(report),
            table: TableLine::all(report, verbose),
            check_grid: CheckGrid::of(report),
            destinations: Destinations::of(
                &report.destinations,
                if verbose {
                    usize::MAX
                } else {
                    MAX_DESTINATIONS
                },
            ),
            findings,
            journeys: report.exchanges.iter().map(Journey::of).collect(),
            example: example(report),
            grid: Grid::of(report),
            nodes: Nodes::of(report),
            backends: grid::backend_lines(report, verbose),
            context,
        }
    }

    pub fn journey_of(&self, finding: &FindingView) -> Option<&Journey> {
        self.journeys.get(finding.journey?)
    }

    pub fn has_a_table(&self) -> bool {
        !self.table.is_empty()
    }

    /// The one that has this journey, or else any that a journey which ended so may stand behind.
    pub fn finding_behind(&self, journey: usize) -> Option<&FindingView> {
        let outcome = |index: usize| self.journeys.get(index).map(|it| &it.outcome);
        let own = self
            .findings
            .iter()
            .find(|one| one.journey == Some(journey));
        own.or_else(|| {
            self.findings
                .iter()
                .find(|one| one.journey.and_then(outcome) == outcome(journey))
        })
    }

    pub fn healthy_example(&self) -> Option<&Journey> {
        self.journeys.get(self.example?)
    }

    /// The journey that goes with the headline.
    pub fn lead_journey(&self) -> Option<&Journey> {
        self.healthy_example()
            .or_else(|| self.journey_of(self.findings.first()?))
    }

    /// The journeys that illustrate nothing, failures first, and a sentence on any beyond `limit`.
    pub fn other_journeys(&self, limit: usize) -> (Vec<&Journey>, Option<String>) {
        let illustrates = |index| {
            self.example == Some(index)
                || self.findings.iter().any(|one| one.journey == Some(index))
        };
        let mut others: Vec<_> = (0..self.journeys.len())
            .filter(|index| !illustrates(*index) && !self.journeys[*index].is_routine)
            .map(|index| &self.journeys[index])
            .collect();
        others.sort_by_key(|journey| journey.is_success);
        let left_out = others.len().saturating_sub(limit);
        others.truncate(limit);
        let note = (left_out > 0).then(|| left_to_json(count(left_out, "exchange")));
        (others, note)
    }
}

fn has_a_table(report: &Report) -> bool {
    !report.checks.is_empty() || !report.incidents.is_empty()
}

fn example(report: &Report) -> Option<usize> {
    let example = report
        .healthy_example()
        .filter(|_| report.findings.is_empty() && !has_a_table(report))?;
    report
        .exchanges
        .iter()
        .position(|one| std::ptr::eq(one, example))
}

fn started(report: &Report) -> Option<String> {
    let times = report
        .exchanges
        .iter()
        .filter_map(|one| one.started_unix_us);
    let time = Duration::from_micros(times.min()?);
    // The formatter has no room for a later year, which only a damaged capture has.
    (time.as_secs() < 253_402_300_800)
        .then(|| humantime::format_rfc3339_seconds(UNIX_EPOCH + time).to_string())
}

fn left_to_json(what: impl std::fmt::Display) -> String {
    format!("Left out: {what}, which --json has.")
}

fn strings(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

fn optional(item: &Option<impl ToString>) -> Option<String> {
    item.as_ref().map(ToString::to_string)
}
