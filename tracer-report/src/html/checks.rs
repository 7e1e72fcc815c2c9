//! The table and the grid of `fleet check`. A failing cell leads to its journey.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::diagram::diagram;
use super::prose;
use crate::page::printable;
use crate::view::{CheckCell, CheckStatus, View, in_words};

pub fn table(view: &View) -> Markup {
    html! {
        section.card #checks {
            table.checks {
                @for line in &view.table {
                    tr {
                        th scope="row" { (printable(&line.what)) }
                        td {
                            @let chip = html! { span.chip.(tone(line.status)) { (line.mark()) "\u{a0}" (line.verdict) } };
                            @match line.finding {
                                Some(index) => a href={ "#finding-" (index) } { (chip) },
                                None => (chip),
                            }
                        }
                        td.verdict { (prose(&line.why)) }
                    }
                }
            }
        }
    }
}

pub fn grid(view: &View) -> Markup {
    let grid = &view.check_grid;
    let cells = grid.rows.iter().flat_map(|row| row.cells.iter().flatten());
    let linked = BTreeSet::from_iter(cells.filter_map(|cell| cell.journey));
    html! {
        section.card #grid {
            h2 { "Addresses that worked, by the node that tried them" }
            .scroll {
                table {
                    thead { tr { th {} @for node in &grid.nodes { th.address { (printable(node)) } } } }
                    tbody {
                        @for row in &grid.rows {
                            tr {
                                th scope="row" title=(in_words(row.status)) { (printable(&row.name)) }
                                @for one in &row.cells { (cell(one.as_ref())) }
                            }
                        }
                    }
                }
            }
            @if let Some(left_out) = &grid.left_out { p.dim { (left_out) } }
            @for index in linked {
                @if let Some(journey) = view.journeys.get(index) {
                    .behind-a-cell id={ "journey-" (index) } {
                        h2 { "Journey · " a href="#grid" { "back to the grid" } }
                        (diagram(journey, view.finding_behind(index)))
                    }
                }
            }
        }
    }
}

fn cell(cell: Option<&CheckCell>) -> Markup {
    let Some(CheckCell {
        status,
        tried,
        passed,
        journey,
    }) = cell
    else {
        return html! { td.dim title="not tried" { "–" } };
    };
    html! {
        td class=(tone(*status)) title=(in_words(*status)) {
            @match journey {
                Some(index) => a href={ "#journey-" (index) } { (passed) " of " (tried) },
                None => { (passed) " of " (tried) },
            }
        }
    }
}

fn tone(status: CheckStatus) -> &'static str {
    match status {
        CheckStatus::Broken => "broken",
        CheckStatus::Inconclusive => "inconclusive",
        CheckStatus::Healthy => "healthy",
        _ => "listed",
    }
}
