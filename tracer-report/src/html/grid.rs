//! Which clients reached which backends.

use maud::{Markup, html};

use crate::page::printable;
use crate::view::{Limits, Score, View};

pub fn grid(view: &View) -> Markup {
    let Some(grid) = view.grid.with_verdicts(Limits::DOCUMENT) else {
        return html! {};
    };
    html! {
        section.card #grid {
            h2 { (grid.title()) }
            .scroll { table {
                thead { tr {
                    th { "Clients on" }
                    @for column in &grid.columns {
                        th.address { (column.address) @for owner in column.owners() { br; (printable(owner)) } }
                    }
                    th { "Verdict" }
                } }
                tbody { @for row in &grid.rows { tr {
                    th scope="row" { (printable(&row.name)) }
                    @for column in &grid.columns { (cell(row.score(column))) }
                    td.verdict {
                        span.chip.(row.status) { (row.status) }
                        " " (printable(&row.remark))
                    }
                } } }
            } }
            @if let Some(left_out) = grid.left_to_json() { p.dim { (left_out) } }
        }
    }
}

fn cell(score: Option<Score>) -> Markup {
    let Some(Score { sent, answered }) = score else {
        return html! { td.dim title="not tried" { "–" } };
    };
    let class = match answered {
        _ if answered == sent => "healthy",
        0 => "broken",
        _ => "inconclusive",
    };
    html! { td class=(class) { (answered) " of " (sent) } }
}
