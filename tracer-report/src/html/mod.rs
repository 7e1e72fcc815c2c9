//! One page that works offline. It has no script, and its policy forbids it to load anything.
//!
//! `maud` escapes markup. Text from the node also goes through [`printable`], as in a terminal.

mod diagram;
mod finding;
mod grid;
mod route;
mod track;

use std::time::{Duration, UNIX_EPOCH};

use diagram::diagram;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tracer_diagnose::diagnose::Finding;
use tracer_diagnose::report::{ExchangeReport, Report, Status};
use tracer_model::text::count;

use super::text::method;
use crate::page::printable;
use crate::redact::NOTICE;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const MAX_OTHER_EXCHANGES: usize = 40;

pub fn html(report: &Report) -> String {
    let example = report
        .findings
        .is_empty()
        .then(|| report.healthy_example())
        .flatten();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "nettrace: " (printable(&report.headline)) }
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(include_str!("diagram.css"))) }
            }
            body {
                (verdict(report))
                @if let Some(first) = report.findings.first() {
                    section.card { (finding::finding(first)) }
                }
                (grid::grid(report))
                @if let Some(exchange) = example.or_else(|| exchange_of(report, report.findings.first()?)) {
                    section.card #journey { h2 { "Journey" } (diagram(exchange, report.findings.first())) }
                }
                (further_findings(report))
                (context(report))
                (other_exchanges(report, example))
            }
        }
    };
    page.into_string() + "\n"
}

fn verdict(report: &Report) -> Markup {
    let started = report
        .exchanges
        .iter()
        .filter_map(|exchange| exchange.started_unix_us)
        .min();
    // The formatter has no room for a later year, which only a damaged capture has.
    let started = started
        .map(Duration::from_micros)
        .filter(|time| time.as_secs() < 253_402_300_800);
    html! {
        header class=(report.status) {
            (mark(report.status))
            div {
                h1 { (printable(&report.headline)) }
                @if let Some(first) = report.findings.first() { p { (prose(&first.summary)) } }
                p.dim {
                    "nettrace " (env!("CARGO_PKG_VERSION")) " · " (printable(&report.node))
                    @if let Some(time) = started { " · " (humantime::format_rfc3339_seconds(UNIX_EPOCH + time)) }
                }
                @if report.notes.iter().any(|note| note.ends_with(NOTICE)) { p.caution { (NOTICE) } }
            }
        }
    }
}

fn mark(status: Status) -> Markup {
    let path = match status {
        Status::Healthy => "M7 12.5l3.5 3.5 6.5-7.5",
        Status::Broken => "M8 8l8 8m0-8l-8 8",
        Status::Inconclusive => "M9 9.5a3 3 0 1 1 4.5 2.4c-1 .6-1.5 1-1.5 2.1m0 3.3v.1",
    };
    html! { svg.mark viewBox="0 0 24 24" role="img" aria-label=(status) { circle cx="12" cy="12" r="12" {} path d=(path) {} } }
}

fn exchange_of<'a>(report: &'a Report, finding: &Finding) -> Option<&'a ExchangeReport> {
    report.exchanges.get(finding.exchange?)
}

fn further_findings(report: &Report) -> Markup {
    html! {
        @for one in report.findings.iter().skip(1) {
            details.card open[one.is_decisive() && report.findings.len() <= 3] {
                summary { b { "Also: " } (prose(&one.summary)) }
                (finding::finding(one))
                @if let Some(exchange) = exchange_of(report, one) { h2 { "Journey" } (diagram(exchange, Some(one))) }
            }
        }
    }
}

fn context(report: &Report) -> Markup {
    let tracing: Vec<_> = method(&report.visibility)
        .into_iter()
        .chain(report.visibility.gaps.clone())
        .collect();
    let groups = [
        ("Notes", &report.notes),
        ("Tested", &report.tested),
        ("Not tested", &report.not_tested),
        ("Tracing", &tracing),
    ];
    html! {
        @if groups.iter().any(|(_, lines)| !lines.is_empty()) {
            section.card { dl.facts {
                @for (label, lines) in groups.iter().filter(|(_, lines)| !lines.is_empty()) {
                    dt { (label) }
                    dd { @for line in *lines { p { (prose(line)) } } }
                }
            } }
        }
    }
}

fn other_exchanges(report: &Report, example: Option<&ExchangeReport>) -> Markup {
    let shown: Vec<_> = report
        .findings
        .iter()
        .filter_map(|one| exchange_of(report, one))
        .chain(example)
        .collect();
    let mut others: Vec<_> = report
        .exchanges
        .iter()
        .filter(|one| !shown.iter().any(|drawn| std::ptr::eq(*drawn, *one)))
        .collect();
    others.sort_by_key(|exchange| exchange.outcome.is_success());
    let left_out = others.len().saturating_sub(MAX_OTHER_EXCHANGES);
    html! {
        @if !others.is_empty() {
            section.card.others {
                h2 { "Other exchanges" }
                @for exchange in others.iter().take(MAX_OTHER_EXCHANGES) {
                    details {
                        summary {
                            span.chip.(if exchange.outcome.is_success() { "healthy" } else { "inconclusive" }) { (exchange.outcome) }
                            " " (printable(&exchange.title()))
                            @if let Some(role) = exchange.role { span.dim { " · " (role) " probe" } }
                        }
                        (diagram(exchange, None))
                    }
                }
                @if left_out > 0 { p.dim { "Left out: " (count(left_out, "exchange")) ", which --json has." } }
            }
        }
    }
}

/// A sentence, with what it has between backticks set as code.
fn prose(text: &str) -> Markup {
    let text = printable(text);
    html! {
        @if text.matches('`').count().is_multiple_of(2) {
            @for (index, part) in text.split('`').enumerate() {
                @if index % 2 == 1 { code { (part) } } @else { (part) }
            }
        } @else { (text) }
    }
}
