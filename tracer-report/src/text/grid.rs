//! Client nodes against backends, for a terminal. `-v` leaves nothing out.

use anstyle::Style;
use textwrap::core::display_width;

use crate::page::{BAD, DIM, PLAIN, Page, WIDTH, cell};
use crate::view::{Column, Grid, Limits, Score, View};

const MAX_ROWS: usize = 12;
const MAX_NAME_WIDTH: usize = 40;
const CORNER: &str = "answered/sent";
/// Before every cell.
const GAP: &str = "  ";

struct Widths {
    name: usize,
    column: usize,
    columns_at_once: usize,
}

pub fn grid(page: &mut Page, view: &View) {
    let mut grid = view.grid.without_verdicts();
    let widths = Widths::new(&grid);
    if !view.is_verbose {
        grid.cut(Limits {
            rows: MAX_ROWS,
            columns: widths.columns_at_once,
        });
    }
    for columns in grid.columns.chunks(widths.columns_at_once) {
        page.gap();
        let headings: Vec<_> = columns.iter().map(heading).collect();
        for (line, corner) in [CORNER, "", ""].into_iter().enumerate() {
            let titles = headings.iter().map(|heading| heading[line].clone());
            if titles.clone().any(|title| !title.is_empty()) {
                widths.write(page, (corner, DIM), titles.map(|title| (title, DIM)));
            }
        }
        for row in &grid.rows {
            let scores = columns.iter().map(|column| score(row.score(column)));
            widths.write(page, (&row.name, PLAIN), scores);
        }
    }
    if let Some(hint) = grid.left_to_verbose() {
        page.paragraph(GAP, PLAIN, &hint, DIM);
    }
}

fn score(score: Option<Score>) -> (String, Style) {
    match score.unwrap_or_default() {
        Score { sent: 0, .. } => ("-".to_owned(), DIM),
        Score { sent, answered } if answered < sent => (format!("✗ {answered}/{sent}"), BAD),
        Score { sent, answered } => (format!("✓ {answered}/{sent}"), PLAIN),
    }
}

/// A backend's address, its pod and its node.
fn heading(column: &Column) -> [String; 3] {
    let pod = column.pod.as_ref().and_then(|pod| pod.rsplit('/').next());
    let node = column.node.as_ref().map(|node| format!("on {node}"));
    [
        column.address.to_string(),
        pod.unwrap_or_default().to_owned(),
        node.unwrap_or_default(),
    ]
}

impl Widths {
    /// Names give way to fit more columns, but an address is never cut.
    fn new(grid: &Grid) -> Self {
        let headings: Vec<_> = grid.columns.iter().map(heading).collect();
        let names = grid.rows.iter().map(|row| display_width(&row.name));
        let name = names.max().unwrap_or(0).clamp(CORNER.len(), MAX_NAME_WIDTH);
        let widest = |lines| {
            let titles = headings.iter().flat_map(|heading| &heading[..lines]);
            titles.map(|title| display_width(title)).max().unwrap_or(0)
        };
        let room = WIDTH - GAP.len() - name;
        let share = (room / headings.len().max(1)).saturating_sub(GAP.len());
        let column = share.clamp(widest(1), widest(3));
        Self {
            name,
            column,
            columns_at_once: (room / (GAP.len() + column)).max(1),
        }
    }

    fn write(
        &self,
        page: &mut Page,
        (name, style): (&str, Style),
        cells: impl Iterator<Item = (String, Style)>,
    ) {
        let cells = cells.map(|(text, style)| (cell(&text, self.column), style));
        page.row(
            GAP,
            [(cell(name, self.name), style)].into_iter().chain(cells),
        );
    }
}
