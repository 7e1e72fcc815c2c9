//! What `fleet check` tested, against the nodes that it was tested from.

use std::collections::BTreeMap;

use tracer_diagnose::report::{Cell, Check, CheckStatus, Report};
use tracer_model::text::{count, list};

use super::{left_to_json, table};

const MAX_ROWS: usize = 200;
const MAX_COLUMNS: usize = 24;

#[derive(Default)]
pub struct CheckGrid {
    pub nodes: Vec<String>,
    pub rows: Vec<CheckRow>,
    /// A sentence on what did not fit.
    pub left_out: Option<String>,
}

pub struct CheckRow {
    pub name: String,
    pub status: CheckStatus,
    /// In step with the nodes. `None` where a node did not try it.
    pub cells: Vec<Option<CheckCell>>,
}

pub struct CheckCell {
    pub status: CheckStatus,
    pub tried: u64,
    pub passed: u64,
    /// The index of a journey that shows its failure.
    pub journey: Option<usize>,
}

impl CheckGrid {
    /// The nodes that met the worst come first, as the rows already do.
    pub(super) fn of(report: &Report) -> Self {
        let tried = Vec::from_iter(report.checks.iter().filter(|check| !check.cells.is_empty()));
        let shown = &tried[..tried.len().min(MAX_ROWS)];
        let mut worst = BTreeMap::new();
        for (row, cell) in shown
            .iter()
            .enumerate()
            .flat_map(|(row, it)| it.cells.iter().map(move |cell| (row, cell)))
        {
            let rank = (
                cell.status,
                if cell.status == CheckStatus::Healthy {
                    0
                } else {
                    row
                },
            );
            worst
                .entry(&cell.node)
                .and_modify(|it| *it = rank.min(*it))
                .or_insert(rank);
        }
        let mut nodes = Vec::from_iter(worst.keys().copied());
        nodes.sort_by_key(|node| worst[node]);
        nodes.truncate(MAX_COLUMNS);
        nodes.sort();
        let row = |check: &&Check| CheckRow {
            name: table::name(check),
            status: check.status,
            cells: (nodes.iter())
                .map(|node| {
                    check
                        .cells
                        .iter()
                        .find(|cell| cell.node == **node)
                        .map(CheckCell::of)
                })
                .collect(),
        };
        let cut = [
            (tried.len() - shown.len(), "row"),
            (worst.len() - nodes.len(), "node"),
        ];
        let cut = Vec::from_iter(
            cut.into_iter()
                .filter(|it| it.0 > 0)
                .map(|(number, noun)| count(number, noun)),
        );
        Self {
            rows: shown.iter().map(row).collect(),
            nodes: nodes.iter().map(ToString::to_string).collect(),
            left_out: (!cut.is_empty()).then(|| left_to_json(list(cut))),
        }
    }
}

impl CheckCell {
    fn of(cell: &Cell) -> Self {
        Self {
            status: cell.status,
            tried: cell.tried,
            passed: cell.passed,
            journey: cell.exchange,
        }
    }
}
