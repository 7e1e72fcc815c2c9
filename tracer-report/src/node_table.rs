//! Client nodes against backends, for a terminal. What failed comes first, so that it is what
//! fits; `-v` leaves nothing out.

use std::net::SocketAddr;

use anstyle::Style;
use textwrap::core::display_width;
use tracer_diagnose::report::{NodeReport, Report, Status};
use tracer_model::text::{count, list};

use super::page::{BAD, DIM, PLAIN, Page, WIDTH, cell};

const MAX_ROWS: usize = 12;
const MAX_NAME_WIDTH: usize = 40;
const CORNER: &str = "answered/sent";
/// Before every cell.
const GAP: &str = "  ";

struct Column {
    address: SocketAddr,
    /// Its address, its pod and its node.
    heading: [String; 3],
}

struct Widths {
    name: usize,
    column: usize,
    columns_at_once: usize,
}

pub fn node_table(page: &mut Page, report: &Report, verbose: bool) {
    let mut rows: Vec<_> = report.nodes.iter().collect();
    rows.retain(|row| !row.backends.is_empty());
    rows.sort_by_key(|row| row.status == Status::Healthy);
    let mut backends: Vec<_> = report.backends.iter().collect();
    backends.sort_by_key(|backend| backend.answered == backend.sent);
    let columns = backends.iter().map(|one| Column::new(one.address, report));
    let columns: Vec<_> = columns.collect();

    let widths = Widths::new(&rows, &columns);
    let (most_rows, most_columns) = match verbose {
        true => (rows.len(), columns.len()),
        false => (
            rows.len().min(MAX_ROWS),
            columns.len().min(widths.columns_at_once),
        ),
    };
    for columns in columns[..most_columns].chunks(widths.columns_at_once) {
        page.gap();
        for (line, corner) in [CORNER, "", ""].into_iter().enumerate() {
            let titles = columns.iter().map(|column| column.heading[line].clone());
            if titles.clone().any(|title| !title.is_empty()) {
                widths.write(page, (corner, DIM), titles.map(|title| (title, DIM)));
            }
        }
        for row in &rows[..most_rows] {
            let scores = columns.iter().map(|column| score(row, column.address));
            widths.write(page, (&row.name, PLAIN), scores);
        }
    }
    let hidden = [
        (rows.len() - most_rows, "more node"),
        (columns.len() - most_columns, "more backend"),
    ];
    let hidden = hidden.into_iter().filter(|(number, _)| *number > 0);
    let hidden: Vec<_> = hidden.map(|(number, noun)| count(number, noun)).collect();
    if !hidden.is_empty() {
        page.paragraph(GAP, PLAIN, &format!("-v shows {}", list(hidden)), DIM);
    }
}

/// A node can have a count from each of several captures.
fn score(row: &NodeReport, backend: SocketAddr) -> (String, Style) {
    let counts = || row.backends.iter().filter(|one| one.address == backend);
    let sent: u64 = counts().map(|one| one.sent).sum();
    match counts().map(|one| one.answered).sum::<u64>() {
        _ if sent == 0 => ("-".to_owned(), DIM),
        answered if answered < sent => (format!("✗ {answered}/{sent}"), BAD),
        answered => (format!("✓ {answered}/{sent}"), PLAIN),
    }
}

impl Column {
    fn new(address: SocketAddr, report: &Report) -> Self {
        let known = report.endpoints.iter().find(|one| one.address == address);
        let pod = known.and_then(|one| one.pod.as_deref()?.rsplit('/').next());
        let node = known.and_then(|one| Some(format!("on {}", one.node.as_ref()?)));
        let heading = [
            address.to_string(),
            pod.unwrap_or_default().to_owned(),
            node.unwrap_or_default(),
        ];
        Self { address, heading }
    }
}

impl Widths {
    /// Names give way to fit more columns, but an address is never cut.
    fn new(rows: &[&NodeReport], columns: &[Column]) -> Self {
        let names = rows.iter().map(|row| display_width(&row.name));
        let name = names.max().unwrap_or(0).clamp(CORNER.len(), MAX_NAME_WIDTH);
        let widest = |lines| {
            let titles = columns.iter().flat_map(|one| &one.heading[..lines]);
            titles.map(|title| display_width(title)).max().unwrap_or(0)
        };
        let room = WIDTH - GAP.len() - name;
        let share = (room / columns.len().max(1)).saturating_sub(GAP.len());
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
