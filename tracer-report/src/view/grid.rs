//! The node-by-backend table. What failed comes first, so that it is what fits.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use tracer_diagnose::report::{BackendCount, NodeReport, Report, Status};
use tracer_model::text::{count, list};

use super::{left_to_json, optional};

#[derive(Clone)]
pub struct Grid {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    rows_cut: usize,
    columns_cut: usize,
}

#[derive(Clone)]
pub struct Column {
    pub address: SocketAddr,
    /// The backend's pod and node, where the API named them.
    pub pod: Option<String>,
    pub node: Option<String>,
}

#[derive(Clone)]
pub struct Row {
    pub name: String,
    pub status: Status,
    /// Its causes, or why nothing is known.
    pub remark: String,
    scores: BTreeMap<SocketAddr, Score>,
}

#[derive(Clone, Copy, Default)]
pub struct Score {
    pub sent: u64,
    pub answered: u64,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub columns: usize,
}

impl Limits {
    /// As much as can be read in a browser.
    pub const DOCUMENT: Self = Self {
        rows: 100,
        columns: 16,
    };
}

impl Grid {
    pub(super) fn of(report: &Report) -> Self {
        let mut backends: Vec<_> = report.backends.iter().collect();
        backends.sort_by_key(|backend| backend.answered >= backend.sent);
        let mut rows: Vec<_> = report.nodes.iter().map(Row::of).collect();
        rows.sort_by_key(|row| row.status == Status::Healthy);
        if rows.is_empty() && is_uneven(&report.backends) {
            rows.push(Row {
                name: report.node.to_string(),
                status: report.status,
                remark: String::new(),
                scores: scores(&report.backends),
            });
        }
        let column = |backend: &BackendCount| Column::of(backend.address, report);
        Self {
            columns: backends.into_iter().map(column).collect(),
            rows,
            rows_cut: 0,
            columns_cut: 0,
        }
    }

    /// For a table of counts alone: only the nodes whose clients tried a backend.
    pub fn without_verdicts(&self) -> Self {
        let mut grid = self.clone();
        grid.rows.retain(|row| !row.scores.is_empty());
        grid
    }

    /// For a table with each node's verdict: broken nodes first, and the backends that fit in
    /// order of address. `None` if it has one cell, which would only repeat the headline.
    pub fn with_verdicts(&self, limits: Limits) -> Option<Self> {
        let mut grid = self.clone();
        grid.rows.sort_by_key(|row| row.status != Status::Broken);
        grid.cut(limits);
        grid.columns.sort_by_key(|column| column.address);
        (grid.rows.len() * grid.columns.len().max(1) > 1).then_some(grid)
    }

    pub fn cut(&mut self, limits: Limits) {
        self.rows_cut += self.rows.len().saturating_sub(limits.rows);
        self.columns_cut += self.columns.len().saturating_sub(limits.columns);
        self.rows.truncate(limits.rows);
        self.columns.truncate(limits.columns);
    }

    pub fn title(&self) -> &'static str {
        if self.columns.is_empty() {
            "Nodes"
        } else {
            "Requests answered, by node and backend"
        }
    }

    /// A sentence on what was cut, where no option brings it back.
    pub fn left_to_json(&self) -> Option<String> {
        self.what_was_cut("node", "backend").map(left_to_json)
    }

    /// The same, where `-v` does.
    pub fn left_to_verbose(&self) -> Option<String> {
        let what = self.what_was_cut("more node", "more backend")?;
        Some(format!("-v shows {what}"))
    }

    fn what_was_cut(&self, row: &'static str, column: &'static str) -> Option<String> {
        let cut: Vec<_> = [(self.rows_cut, row), (self.columns_cut, column)]
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, noun)| count(number, noun))
            .collect();
        (!cut.is_empty()).then(|| list(cut).to_string())
    }
}

impl Column {
    fn of(address: SocketAddr, report: &Report) -> Self {
        let endpoint = report.endpoints.iter().find(|one| one.address == address);
        Self {
            address,
            pod: endpoint.and_then(|one| optional(&one.pod)),
            node: endpoint.and_then(|one| optional(&one.node)),
        }
    }

    pub fn owners(&self) -> impl Iterator<Item = &String> {
        self.pod.iter().chain(&self.node)
    }
}

impl Row {
    fn of(node: &NodeReport) -> Self {
        let causes = (!node.causes.is_empty()).then(|| list(&node.causes).to_string());
        Self {
            name: node.name.to_string(),
            status: node.status,
            remark: optional(&node.absence).or(causes).unwrap_or_default(),
            scores: scores(&node.backends),
        }
    }

    /// `None` for a backend that its clients did not try.
    pub fn score(&self, column: &Column) -> Option<Score> {
        self.scores.get(&column.address).copied()
    }
}

/// A node can have a count from each of several captures.
fn scores(counts: &[BackendCount]) -> BTreeMap<SocketAddr, Score> {
    let mut scores = BTreeMap::<_, Score>::new();
    for one in counts {
        let score = scores.entry(one.address).or_default();
        score.sent += one.sent;
        score.answered += one.answered;
    }
    scores
}

fn is_uneven(backends: &[BackendCount]) -> bool {
    backends.iter().any(|one| one.answered < one.sent)
        && backends.iter().any(|one| one.answered > 0)
}

/// One node's row, in words.
pub(super) fn backend_lines(report: &Report, verbose: bool) -> Vec<String> {
    let is_telling = report.nodes.is_empty() && (verbose || is_uneven(&report.backends));
    let backends = report.backends.iter().filter(|_| is_telling);
    backends
        .map(|one| format!("{} answered {} of {}", one.address, one.answered, one.sent))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Sample;

    #[test]
    fn a_large_fleet_is_cut_but_keeps_what_failed() {
        let report = Sample::default().on_nodes(150, 40, &[150]).report();
        let grid = Grid::of(&report).with_verdicts(Limits::DOCUMENT).unwrap();
        assert_eq!(grid.rows[0].name, "worker-150");
        assert_eq!(grid.columns[15].address.to_string(), "10.244.0.40:53");
        assert!(
            grid.left_to_json()
                .unwrap()
                .contains("50 nodes and 24 backends")
        );
    }
}
