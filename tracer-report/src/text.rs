//! The verdict first, then the journey, then the fix.

use tracer_diagnose::diagnose::Finding;
use tracer_diagnose::report::{ExchangeReport, Report, Status};
use tracer_model::record::{RuleTrace, Visibility};
use tracer_model::text::count;

use super::journey_text::journey;
use super::nodes::nodes;
use super::page::{BAD, BOLD, COMMAND, DIM, GOOD, PLAIN, Page, UNSURE};

const MAX_FURTHER_FINDINGS: usize = 5;

/// The text holds colour codes, which the output stream strips where they do not belong.
pub fn render(report: &Report, verbose: bool) -> String {
    let mut page = Page::default();
    let (mark, style) = match report.status {
        Status::Healthy => ("✓ ", GOOD),
        Status::Broken => ("✗ ", BAD),
        Status::Inconclusive => ("? ", UNSURE),
    };
    page.paragraph(mark, style, &report.headline, style);
    if let Some(first) = report.findings.first() {
        page.paragraph("  ", PLAIN, &first.summary, BOLD);
    }
    nodes(&mut page, report, verbose);
    for exchange in journeys_to_show(report, verbose) {
        journey(&mut page, exchange, verbose);
    }
    findings(&mut page, report, verbose);

    page.gap();
    let is_uneven = report
        .backends
        .iter()
        .any(|backend| backend.answered < backend.sent)
        && report.backends.iter().any(|backend| backend.answered > 0);
    if (is_uneven || verbose) && report.nodes.is_empty() {
        let backends = report
            .backends
            .iter()
            .map(|one| format!("{} answered {} of {}", one.address, one.answered, one.sent));
        page.field("Backends", backends, PLAIN);
    }
    if report.status == Status::Healthy || verbose {
        page.field("Tested", &report.tested, PLAIN);
        page.field(
            "Not tested",
            Some(report.not_tested.join("; ")).filter(|text| !text.is_empty()),
            PLAIN,
        );
    }
    page.field("Notes", &report.notes, PLAIN);
    page.field(
        "Tracing",
        method(&report.visibility)
            .iter()
            .chain(&report.visibility.gaps),
        DIM,
    );
    page.finish()
}

/// What a watch prints when it first meets a fault.
pub fn finding_line(finding: &Finding) -> String {
    let mut page = Page::default();
    let (mark, style) = if finding.is_decisive() {
        ("✗ ", BAD)
    } else {
        ("? ", UNSURE)
    };
    page.paragraph(
        mark,
        style,
        &format!(
            "{} ({}): {}",
            finding.cause, finding.confidence, finding.summary
        ),
        PLAIN,
    );
    page.finish()
}

fn journeys_to_show(report: &Report, verbose: bool) -> Vec<&ExchangeReport> {
    if verbose {
        return report.exchanges.iter().collect();
    }
    if let Some(first) = report.findings.first() {
        return first
            .exchange
            .and_then(|index| report.exchanges.get(index))
            .into_iter()
            .collect();
    }
    report.healthy_example().into_iter().collect()
}

fn findings(page: &mut Page, report: &Report, verbose: bool) {
    // With no journey to tell, as from `doctor`, there is room for each in full.
    let in_full = if verbose || report.exchanges.is_empty() {
        report.findings.len()
    } else {
        1
    };
    let mut further = Vec::new();
    for (index, finding) in report.findings.iter().enumerate() {
        // Across nodes, different causes are different faults, and each gets its journey.
        let is_new_cause = !report.nodes.is_empty()
            && finding.is_decisive()
            && report.findings[..index]
                .iter()
                .all(|earlier| earlier.cause != finding.cause);
        if index >= in_full && !is_new_cause {
            further.push(finding);
            continue;
        }
        if let Some(exchange) = finding
            .exchange
            .filter(|_| index >= in_full)
            .and_then(|at| report.exchanges.get(at))
        {
            journey(page, exchange, verbose);
        }
        page.gap();
        let times = if finding.count > 1 {
            format!(", {}", count(finding.count, "time"))
        } else {
            String::new()
        };
        let place = if report.nodes.is_empty() {
            String::new()
        } else {
            format!(" on {}", finding.place.node)
        };
        let summary = if index > 0 {
            format!(": {}", finding.summary)
        } else {
            String::new()
        };
        page.field(
            "Cause",
            [format!(
                "{}{place} ({}{times}){summary}",
                finding.cause, finding.confidence
            )],
            PLAIN,
        );
        if let Some(rule) = &finding.rule {
            page.field("Rule", [&rule.text, &rule.whereabouts()], PLAIN);
        }
        page.field("Evidence", &finding.evidence, PLAIN);
        page.field("Fix", [&finding.fix.text], PLAIN);
        page.field("Risk", &finding.fix.risk, UNSURE);
        page.commands("Run", &finding.fix.commands, COMMAND);
        page.commands("Undo", &finding.fix.undo, DIM);
    }
    let mut lines: Vec<_> = further
        .iter()
        .map(|one| format!("{} ({}): {}", one.cause, one.confidence, one.summary))
        .collect();
    if lines.len() > MAX_FURTHER_FINDINGS {
        let more = lines.split_off(MAX_FURTHER_FINDINGS).len();
        lines.push(format!("and {more} more, which -v shows"));
    }
    page.gap();
    page.field("Also", lines, PLAIN);
}

pub fn method(visibility: &Visibility) -> Option<String> {
    let probes = if visibility.function_probes {
        "Tracepoints and function probes"
    } else {
        "Tracepoints only"
    };
    let rules = match visibility.rule_trace {
        RuleTrace::FunctionProbes => "; the node's ruleset is untouched",
        RuleTrace::TemporaryTables => "; rules through a temporary nftables table, removed on exit",
        RuleTrace::None => "; rules are matched, not traced",
    };
    visibility.tracepoints.then(|| format!("{probes}{rules}."))
}
