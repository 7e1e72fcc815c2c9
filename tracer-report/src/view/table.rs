//! The table of `fleet check`: a line for each fault, then what else is amiss, then what works.
//! That of `--recent` has a line for each incident.

use std::collections::BTreeSet;

use tracer_diagnose::finding::{Finding, Place};
pub use tracer_diagnose::report::CheckStatus;
use tracer_diagnose::report::{Check, CheckKind, IncidentReport, Report};
use tracer_model::record::IncidentState;
use tracer_model::text::{count, list};

use super::optional;

/// Of each status, without `-v`.
const MAX_LINES: usize = 8;
const MAX_FAULTS: usize = 24;

pub struct TableLine {
    pub status: CheckStatus,
    /// A Service, or whatever else was tested.
    pub what: String,
    /// A cause's id, or the status in words.
    pub verdict: String,
    pub why: String,
    /// The index of its finding.
    pub finding: Option<usize>,
}

impl TableLine {
    pub fn mark(&self) -> char {
        mark(self.status)
    }

    /// Nothing for any other command's report.
    pub(super) fn all(report: &Report, verbose: bool) -> Vec<Self> {
        let most = |usual| if verbose { usize::MAX } else { usual };
        if report.checks.is_empty() {
            let incidents = report
                .incidents
                .iter()
                .map(|it| Self::of_an_incident(it, report));
            return at_most(most(MAX_FAULTS), incidents.collect());
        }
        let findings = report.findings.iter().enumerate();
        let faults = findings.map(|(index, finding)| Self::of_a_finding(index, finding, report));
        let mut lines = at_most(most(MAX_FAULTS), faults.collect());
        let others = Vec::from_iter(report.checks.iter().filter(|it| it.findings.is_empty()));
        for alike in others.chunk_by(|one, next| one.status == next.status) {
            lines.extend(match alike[0].status {
                CheckStatus::Healthy if !verbose => summed_up(alike),
                _ => at_most(
                    most(MAX_LINES),
                    alike.iter().map(|it| Self::of_a_check(it)).collect(),
                ),
            });
        }
        lines
    }

    fn of_a_finding(index: usize, finding: &Finding, report: &Report) -> Self {
        let broken = || {
            report
                .checks
                .iter()
                .filter(|check| check.findings.contains(&index))
        };
        let of_kind = |kind| broken().filter(move |check| check.kind == kind);
        let has_dns = of_kind(CheckKind::Dns).next().is_some();
        let services = finding
            .services
            .iter()
            .filter(|it| !(has_dns && it.is_the_clusters_dns()));
        let services = match Vec::from_iter(services)[..] {
            [] => None,
            [only] => Some(only.to_string()),
            ref several => Some(count(several.len(), "Service").to_string()),
        };
        let paths = match Vec::from_iter(of_kind(CheckKind::Path))[..] {
            [] => None,
            [only] if !has_dns && services.is_none() => Some(name(only)),
            ref all => Some(count(all.len(), "path").to_string()),
        };
        let parts = Vec::from_iter(
            [has_dns.then(|| "DNS".to_owned()), paths, services]
                .into_iter()
                .flatten(),
        );
        Self {
            status: match finding.is_decisive() {
                true => CheckStatus::Broken,
                false => CheckStatus::Inconclusive,
            },
            what: if parts.is_empty() {
                finding.place.node.to_string()
            } else {
                parts.join(", ")
            },
            verdict: finding.cause.to_string(),
            why: match (&finding.gist, &finding.place) {
                (Some(gist), _) => gist.to_string(),
                (
                    None,
                    Place {
                        node, pod: None, ..
                    },
                ) if !finding.summary.to_string().contains(node.as_str()) => {
                    format!("On {node}: {}", finding.summary)
                }
                (None, _) => finding.summary.to_string(),
            },
            finding: Some(index),
        }
    }

    fn of_an_incident(incident: &IncidentReport, report: &Report) -> Self {
        let IncidentReport {
            first,
            last,
            summary,
            ..
        } = incident;
        let is_decisive = incident
            .finding
            .and_then(|at| report.findings.get(at))
            .is_some_and(Finding::is_decisive);
        let (status, state) = match incident.state {
            IncidentState::Failing if is_decisive => (CheckStatus::Broken, "Failing"),
            IncidentState::Failing => (CheckStatus::Inconclusive, "Failing"),
            IncidentState::Quiet => (CheckStatus::Inconclusive, "Quiet"),
            IncidentState::Healed => (CheckStatus::Healthy, "Healed"),
        };
        let when = if first == last {
            format!("at {last}")
        } else {
            format!("from {first} to {last}")
        };
        let (failures, nodes) = (count(incident.count, "failure"), list(&incident.nodes));
        // The others' findings follow in full.
        let summary = incident.finding.is_none().then(|| format!(" {summary}"));
        Self {
            status,
            what: incident.subject.to_string(),
            verdict: incident.cause.to_string(),
            why: format!(
                "{state}: {failures} {when}, seen on {nodes}.{}",
                summary.unwrap_or_default()
            ),
            finding: incident.finding,
        }
    }

    fn of_a_check(check: &Check) -> Self {
        let nodes = Vec::from_iter(check.cells.iter().map(|cell| &cell.node));
        let from = (!nodes.is_empty()).then(|| format!("from {}", list(nodes)));
        Self::plain(
            check.status,
            name(check),
            optional(&check.detail).or(from).unwrap_or_default(),
        )
    }

    fn plain(status: CheckStatus, what: String, why: String) -> Self {
        Self {
            status,
            what,
            verdict: in_words(status).to_owned(),
            why,
            finding: None,
        }
    }
}

pub fn mark(status: CheckStatus) -> char {
    match status {
        CheckStatus::Broken => '✗',
        CheckStatus::Inconclusive => '?',
        CheckStatus::Healthy => '✓',
        _ => '·',
    }
}

pub fn in_words(status: CheckStatus) -> &'static str {
    match status {
        CheckStatus::Broken => "broken",
        CheckStatus::Inconclusive => "in doubt",
        CheckStatus::Denied => "denied by policy",
        CheckStatus::Starting => "starting",
        CheckStatus::ScaledToZero => "scaled to zero",
        CheckStatus::NotTested => "not tested",
        CheckStatus::Healthy => "healthy",
    }
}

pub(super) fn name(check: &Check) -> String {
    match check.kind {
        CheckKind::Path => format!("paths to {}", check.name),
        _ => check.name.to_string(),
    }
}

/// A line for each kind.
fn summed_up(healthy: &[&Check]) -> Vec<TableLine> {
    let kinds = healthy.chunk_by(|one, next| one.kind == next.kind);
    let line = |alike: &[&Check]| {
        let senders = alike
            .iter()
            .flat_map(|check| &check.cells)
            .map(|cell| &cell.node);
        let from = format!("from {}", count(BTreeSet::from_iter(senders).len(), "node"));
        let what = match alike {
            [only] => name(only),
            _ if alike[0].kind == CheckKind::Path => format!("paths to {} nodes", alike.len()),
            _ => count(alike.len(), "Service").to_string(),
        };
        TableLine::plain(
            CheckStatus::Healthy,
            what,
            optional(&alike[0].detail).unwrap_or(from),
        )
    };
    kinds.map(line).collect()
}

fn at_most(limit: usize, mut lines: Vec<TableLine>) -> Vec<TableLine> {
    if lines.len() > limit.saturating_add(1) {
        let more = lines.split_off(limit);
        let what = format!("{} more", more.len());
        lines.push(TableLine::plain(
            more[0].status,
            what,
            "-v lists them".to_owned(),
        ));
    }
    lines
}
