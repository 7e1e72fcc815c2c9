//! The verdict first, then the journey, then the fix.

mod destinations;
mod finding;
mod grid;
mod journey;
mod nodes;
mod table;

use anstream::adapter::strip_str;
use tracer_diagnose::report::{DestinationReport, Report};

use crate::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page, UNSURE, WIDTH};
use crate::view::{Destinations, Journey, Status, StepStatus, View};

const MAX_FURTHER_FINDINGS: usize = 5;

/// The text holds colour codes, which the output stream strips where they do not belong.
pub fn render(report: &Report, verbose: bool) -> String {
    let view = View::of(report, verbose);
    let mut page = Page::default();
    let (mark, style) = match view.status {
        Status::Healthy => ("✓ ", GOOD),
        Status::Broken => ("✗ ", BAD),
        Status::Inconclusive => ("? ", UNSURE),
    };
    page.paragraph(mark, style, &view.headline, style);
    if let Some(lead) = &view.lead {
        page.paragraph("  ", PLAIN, lead, BOLD);
    }
    steps(&mut page, &view);
    if view.has_a_table() {
        table::table(&mut page, &view.table);
    }
    destinations::destinations(&mut page, &view.destinations, WIDTH);
    nodes::nodes(&mut page, &view);
    let journeys = match verbose {
        true if view.has_a_table() => view.other_journeys(MAX_FURTHER_FINDINGS).0,
        false if view.has_a_table() => Vec::new(),
        true => Vec::from_iter(view.journeys.iter().filter(|one| !one.is_routine)),
        false => Vec::from_iter(view.lead_journey()),
    };
    for one in journeys {
        journey::journey(&mut page, one, verbose);
    }
    findings(&mut page, &view);
    context(&mut page, &view);
    page.finish()
}

/// What a watch prints when it first meets a fault.
pub fn announcement(line: &str, is_decisive: bool) -> String {
    let mut page = Page::default();
    let (mark, style) = if is_decisive {
        ("✗ ", BAD)
    } else {
        ("? ", UNSURE)
    };
    page.paragraph(mark, style, line, PLAIN);
    page.finish()
}

/// What `watch` keeps on a terminal while it runs.
pub fn live_table(all: &[DestinationReport], rows: usize, width: usize) -> String {
    let mut page = Page::default();
    destinations::destinations(&mut page, &Destinations::of(all, rows), width);
    page.finish()
}

/// A journey as the terminal shows it, without colour.
pub fn plain_journey(journey: &Journey, verbose: bool) -> String {
    let mut page = Page::default();
    journey::journey(&mut page, journey, verbose);
    strip_str(&page.finish()).to_string()
}

fn steps(page: &mut Page, view: &View) {
    if !view.steps.is_empty() {
        page.gap();
    }
    for step in &view.steps {
        let (margin_style, style) = match step.status {
            StepStatus::Ok => (GOOD, PLAIN),
            StepStatus::Failed => (BAD, PLAIN),
            StepStatus::Inconclusive => (UNSURE, PLAIN),
            StepStatus::NotReached => (DIM, DIM),
        };
        let margin = format!("  {} {:<7} {:>7}  ", step.mark, step.name, step.time);
        page.paragraph(&margin, margin_style, &step.text, style);
    }
}

fn findings(page: &mut Page, view: &View) {
    let mut further = Vec::new();
    for (rank, one) in view.findings.iter().enumerate() {
        if !one.is_prominent {
            further.extend((!view.has_a_table()).then(|| one.line.clone()));
            continue;
        }
        let wants_its_journey = match view.has_a_table() {
            // A check has too many faults for one's journey to stand for them.
            true => view.is_verbose || (rank == 0 && view.check_grid.rows.is_empty()),
            false => rank > 0 && !view.is_verbose,
        };
        if let Some(journey) = view.journey_of(one).filter(|_| wants_its_journey) {
            journey::journey(page, journey, view.is_verbose);
        }
        finding::finding(page, one, rank == 0 && view.lead.is_some());
    }
    page.gap();
    page.field("Also", at_most(MAX_FURTHER_FINDINGS, further), PLAIN);
}

fn context(page: &mut Page, view: &View) {
    let context = &view.context;
    page.gap();
    page.field("Backends", &view.backends, PLAIN);
    if view.status == Status::Healthy || view.is_verbose || view.has_a_table() {
        let not_tested = Some(context.not_tested.join("; ")).filter(|text| !text.is_empty());
        page.field("Tested", &context.tested, PLAIN);
        page.field("Not tested", not_tested, PLAIN);
    }
    page.field("Notes", &context.notes, PLAIN);
    page.field("Tracing", &context.tracing, DIM);
}

fn at_most(limit: usize, mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > limit {
        let more = lines.split_off(limit).len();
        lines.push(format!("and {more} more, which -v shows"));
    }
    lines
}
