//! The table of `watch`.

use maud::{Markup, html};

use crate::page::printable;
use crate::view::{Destinations, HEADINGS};

pub fn table(table: &Destinations) -> Markup {
    html! {
        @if !table.rows.is_empty() {
            section.card #destinations {
                table {
                    thead { tr { @for heading in HEADINGS { th scope="col" { (heading) } } } }
                    @for row in &table.rows {
                        tr {
                            th scope="row" { (printable(&row.cells[0])) }
                            @for (index, number) in row.cells.iter().enumerate().skip(1) {
                                td.broken[row.has_failed && HEADINGS[index] == "Failures"] { (number) }
                            }
                        }
                    }
                }
                @if let Some(left_out) = &table.left_out { p.dim { (left_out) } }
            }
        }
    }
}
