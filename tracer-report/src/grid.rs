//! The node-by-backend table, cut to a size that can be read, with what failed first.

use std::net::SocketAddr;

use tracer_diagnose::report::{BackendCount, Endpoint, Report, Status};
use tracer_model::text::{count, list};

const MAX_ROWS: usize = 100;
const MAX_COLUMNS: usize = 16;

pub struct Grid<'a> {
    pub backends: Vec<SocketAddr>,
    endpoints: &'a [Endpoint],
    pub rows: Vec<Row<'a>>,
    /// A sentence on what did not fit.
    pub left_out: Option<String>,
}

pub struct Row<'a> {
    pub name: &'a str,
    pub status: Status,
    /// Its causes, or why nothing is known.
    pub remark: String,
    /// `None` for a backend that its clients did not try.
    pub cells: Vec<Option<BackendCount>>,
}

impl<'a> Grid<'a> {
    pub fn of(report: &'a Report) -> Option<Self> {
        let is_failing = |backend: &&BackendCount| backend.answered < backend.sent;
        let (mut columns, working): (Vec<_>, Vec<_>) = report.backends.iter().partition(is_failing);
        let is_uneven = !columns.is_empty() && report.backends.iter().any(|one| one.answered > 0);
        columns.extend(working);
        let mut backends: Vec<_> = columns
            .iter()
            .take(MAX_COLUMNS)
            .map(|one| one.address)
            .collect();
        backends.sort();

        let row = |name, status, remark, counts: &[BackendCount]| {
            let total = |address: &SocketAddr| {
                let counts = counts.iter().filter(|one| one.address == *address).cloned();
                counts.reduce(|sum, one| BackendCount {
                    sent: sum.sent + one.sent,
                    answered: sum.answered + one.answered,
                    ..sum
                })
            };
            Row {
                name,
                status,
                remark,
                cells: backends.iter().map(total).collect(),
            }
        };
        let mut nodes: Vec<_> = report.nodes.iter().collect();
        nodes.sort_by_key(|node| {
            (
                node.status != Status::Broken,
                node.status == Status::Healthy,
            )
        });
        let mut rows: Vec<_> = nodes
            .iter()
            .take(MAX_ROWS)
            .map(|node| {
                let causes = (!node.causes.is_empty()).then(|| list(&node.causes));
                let remark = node.absence.clone().or(causes).unwrap_or_default();
                row(&*node.name, node.status, remark, &node.backends)
            })
            .collect();
        if rows.is_empty() && is_uneven {
            rows.push(row(
                &report.node,
                report.status,
                String::new(),
                &report.backends,
            ));
        }
        let cut = [
            (nodes.len().saturating_sub(MAX_ROWS), "node"),
            (columns.len().saturating_sub(MAX_COLUMNS), "backend"),
        ];
        let cut: Vec<_> = cut
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, noun)| count(number, noun))
            .collect();
        let left_out =
            (!cut.is_empty()).then(|| format!("Left out: {}, which --json has.", list(cut)));
        // One cell would only repeat the verdict.
        let is_telling = rows.len() * backends.len().max(1) > 1;
        is_telling.then_some(Self {
            backends,
            endpoints: &report.endpoints,
            rows,
            left_out,
        })
    }

    /// The backend's pod and then its node, where the API named them.
    pub fn owners(&self, backend: SocketAddr) -> impl Iterator<Item = &'a String> {
        let endpoint = self.endpoints.iter().find(|one| one.address == backend);
        endpoint
            .into_iter()
            .flat_map(|one| one.pod.iter().chain(&one.node))
    }

    pub fn title(&self) -> &'static str {
        if self.backends.is_empty() {
            "Nodes"
        } else {
            "Requests answered, by node and backend"
        }
    }
}

#[cfg(test)]
mod tests {
    use tracer_diagnose::report::NodeReport;

    use super::*;

    #[test]
    fn a_large_fleet_is_cut_but_keeps_what_failed() {
        let backend = |host, answered| BackendCount {
            address: ([10, 0, 0, host], 53).into(),
            sent: 2,
            answered,
        };
        let backends: Vec<_> = (1..=40)
            .map(|host| backend(host, if host == 40 { 0 } else { 2 }))
            .collect();
        let node = |index| NodeReport {
            name: format!("n{index}"),
            status: if index == 149 {
                Status::Broken
            } else {
                Status::Healthy
            },
            backends: backends.clone(),
            ..NodeReport::default()
        };
        let report = Report {
            nodes: (0..150).map(node).collect(),
            backends: backends.clone(),
            ..Report::default()
        };
        let grid = Grid::of(&report).unwrap();
        assert_eq!(grid.rows[0].name, "n149");
        assert_eq!(grid.backends.last(), Some(&backend(40, 0).address));
        assert!(grid.left_out.unwrap().contains("50 nodes and 24 backends"));
    }
}
