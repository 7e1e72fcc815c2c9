//! The table of `fleet check` or `--recent`, for a terminal.

use textwrap::core::display_width;

use crate::page::{BAD, DIM, GOOD, PLAIN, Page, UNSURE, cell, printable};
use crate::view::{CheckStatus, TableLine};

const MAX_NAME_WIDTH: usize = 32;

pub fn table(page: &mut Page, lines: &[TableLine]) {
    let widths = lines
        .iter()
        .map(|line| display_width(&printable(&line.what)));
    let what = widths
        .filter(|width| *width <= MAX_NAME_WIDTH)
        .max()
        .unwrap_or(0);
    let verdict = lines
        .iter()
        .map(|line| line.verdict.len())
        .max()
        .unwrap_or(0);
    page.gap();
    for line in lines {
        let style = match line.status {
            CheckStatus::Broken => BAD,
            CheckStatus::Inconclusive => UNSURE,
            CheckStatus::Healthy => GOOD,
            _ => DIM,
        };
        let mut start = format!("  {} ", line.mark());
        // A name is there to be pasted, so a long one takes a line of its own.
        let name = match display_width(&printable(&line.what)) > what {
            true => {
                page.paragraph(
                    &std::mem::replace(&mut start, "    ".into()),
                    style,
                    &line.what,
                    style,
                );
                ""
            }
            false => &line.what,
        };
        let margin = format!(
            "{start}{}  {}  ",
            cell(name, what),
            cell(&line.verdict, verdict)
        );
        match line.why.is_empty() {
            true => page.row("", [(margin, style)].into_iter()),
            false => page.paragraph(&margin, style, &line.why, PLAIN),
        }
    }
}
