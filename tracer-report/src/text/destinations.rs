//! The table of `watch`, for a terminal.

use textwrap::core::display_width;

use crate::page::{BAD, BOLD, DIM, PLAIN, Page, cell, printable};
use crate::view::{Destinations, HEADINGS};

const NUMBER_WIDTH: usize = 8;
/// The gaps, and the columns of numbers.
const REST_WIDTH: usize = 2 + 5 * (2 + NUMBER_WIDTH);

pub fn destinations(page: &mut Page, table: &Destinations, width: usize) {
    let names = table
        .rows
        .iter()
        .map(|row| display_width(&printable(&row.cells[0])));
    let Some(longest) = names.max() else { return };
    let name_width = longest
        .min(width.saturating_sub(REST_WIDTH))
        .max(HEADINGS[0].len());
    let lines = table.rows.iter().map(|row| {
        (
            row.cells.each_ref().map(String::as_str),
            if row.has_failed { BAD } else { PLAIN },
        )
    });
    page.gap();
    for ([name, numbers @ ..], style) in [(HEADINGS, BOLD)].into_iter().chain(lines) {
        let numbers = numbers.map(|number| format!("{number:>NUMBER_WIDTH$}"));
        let cells = [cell(name, name_width)].into_iter().chain(numbers);
        page.row("  ", cells.map(|text| (text, style)));
    }
    if let Some(left_out) = &table.left_out {
        page.paragraph("  ", PLAIN, left_out, DIM);
    }
}
