//! One page that works offline. It has no script, and its policy forbids it to load anything.
//!
//! `maud` escapes markup. Text from the node also goes through [`printable`], as in a terminal.

mod checks;
mod destinations;
mod diagram;
mod finding;
mod grid;
mod route;
mod track;

use diagram::diagram;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tracer_diagnose::report::Report;
use tracer_model::record::Note;
use tracer_model::text::Text;

use crate::page::printable;
use crate::view::{FindingView, Status, StepStatus, View};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const MAX_OTHER_EXCHANGES: usize = 40;

pub fn html(report: &Report) -> String {
    let view = &View::of(report, false);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "nettrace: " (printable(&view.headline)) }
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(include_str!("diagram.css"))) }
            }
            body {
                (verdict(view))
                @if view.has_a_table() { (with_a_table(view)) } @else { (of_a_question(view)) }
            }
        }
    };
    page.into_string() + "\n"
}

fn of_a_question(view: &View) -> Markup {
    html! {
        (steps(view))
        @if let Some(first) = view.findings.first() { section.card { (finding::finding(first)) } }
        (destinations::table(&view.destinations))
        (grid::grid(view))
        @if let Some(journey) = view.lead_journey() {
            section.card #journey { h2 { "Journey" } (diagram(journey, view.findings.first())) }
        }
        @for one in view.findings.iter().skip(1) {
            details.card open[one.is_prominent] {
                summary { b { "Also: " } (prose(&one.summary)) }
                (with_its_journey(one, view))
            }
        }
        (context(view))
        (other_exchanges(view))
    }
}

fn with_a_table(view: &View) -> Markup {
    html! {
        (checks::table(view))
        @for absence in view.nodes.iter().flat_map(|nodes| &nodes.absences) {
            p.caution { b { "No report: " } (prose(absence)) }
        }
        @if !view.check_grid.rows.is_empty() { (checks::grid(view)) }
        @for (index, one) in view.findings.iter().enumerate() {
            details.card open[one.is_prominent] {
                summary { (prose(&one.summary)) }
                div id={ "finding-" (index) } { (with_its_journey(one, view)) }
            }
        }
        (context(view))
        @if view.check_grid.rows.is_empty() { (other_exchanges(view)) }
    }
}

fn verdict(view: &View) -> Markup {
    html! {
        header class=(view.status) {
            (mark(view.status))
            div {
                h1 { (printable(&view.headline)) }
                @if let Some(lead) = &view.lead { p { (prose(lead)) } }
                p.dim {
                    "nettrace " (env!("CARGO_PKG_VERSION")) " · " (printable(&view.node))
                    @if let Some(time) = &view.started { " · " (time) }
                }
                @if view.is_redacted { p.caution { (Text::from(&Note::Redacted)) } }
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

fn steps(view: &View) -> Markup {
    let tone = |status| match status {
        StepStatus::Ok => Some(Status::Healthy),
        StepStatus::Failed => Some(Status::Broken),
        StepStatus::Inconclusive => Some(Status::Inconclusive),
        StepStatus::NotReached => None,
    };
    html! {
        @if !view.steps.is_empty() {
            section.card #steps {
                dl.facts {
                    @for step in &view.steps {
                        dt {
                            @match tone(step.status) {
                                Some(tone) => span.chip.(tone) { (step.mark) "\u{a0}" (step.name) },
                                None => (step.name),
                            }
                        }
                        dd { (printable(&step.text)) " " span.dim { (step.time) } }
                    }
                }
            }
        }
    }
}

fn with_its_journey(one: &FindingView, view: &View) -> Markup {
    html! {
        (finding::finding(one))
        @if let Some(journey) = view.journey_of(one) { h2 { "Journey" } (diagram(journey, Some(one))) }
    }
}

fn context(view: &View) -> Markup {
    let sections = view.context.sections();
    html! {
        @if !sections.is_empty() {
            section.card { dl.facts {
                @for (label, lines) in sections {
                    dt { (label) }
                    dd { @for line in lines { p { (prose(line)) } } }
                }
            } }
        }
    }
}

fn other_exchanges(view: &View) -> Markup {
    let (others, left_out) = view.other_journeys(MAX_OTHER_EXCHANGES);
    html! {
        @if !others.is_empty() {
            section.card.others {
                h2 { "Other exchanges" }
                @for journey in others {
                    details {
                        summary {
                            span.chip.(if journey.is_success { "healthy" } else { "inconclusive" }) { (journey.outcome) }
                            " " (printable(&journey.title))
                            @if let Some(role) = &journey.role { span.dim { " · " (role) " probe" } }
                        }
                        (diagram(journey, None))
                    }
                }
                @if let Some(left_out) = left_out { p.dim { (left_out) } }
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
