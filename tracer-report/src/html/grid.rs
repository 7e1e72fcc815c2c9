//! Which clients reached which backends.

use maud::{Markup, html};
use tracer_diagnose::report::{BackendCount, Report};

use crate::grid::Grid;
use crate::page::printable;

pub fn grid(report: &Report) -> Markup {
    let Some(grid) = Grid::of(report) else {
        return html! {};
    };
    html! {
        section.card #grid {
            h2 { (grid.title()) }
            .scroll { table {
                thead { tr {
                    th { "Clients on" }
                    @for backend in &grid.backends {
                        th.address { (backend) @for owner in grid.owners(*backend) { br; (printable(owner)) } }
                    }
                    th { "Verdict" }
                } }
                tbody { @for row in &grid.rows { tr {
                    th scope="row" { (printable(row.name)) }
                    @for count in &row.cells { (cell(count.as_ref())) }
                    td.verdict {
                        span.chip.(row.status) { (row.status) }
                        " " (printable(&row.remark))
                    }
                } } }
            } }
            @if let Some(left_out) = &grid.left_out { p.dim { (left_out) } }
        }
    }
}

fn cell(count: Option<&BackendCount>) -> Markup {
    let Some(BackendCount { sent, answered, .. }) = count else {
        return html! { td.dim title="not tried" { "–" } };
    };
    let class = match answered {
        _ if answered == sent => "healthy",
        0 => "broken",
        _ => "inconclusive",
    };
    html! { td class=(class) { (answered) " of " (sent) } }
}
