//! Who suffers from what, in a line for each cause, and who did not report.

use std::collections::{BTreeMap, BTreeSet};

use tracer_diagnose::finding::Cause;
use tracer_diagnose::report::{NodeReport, Report, Status};
use tracer_model::text::{count, list};

pub struct Nodes {
    /// `None` where a table says it.
    pub tally: Option<String>,
    /// For each reason that a node gave no report, a line that names them.
    pub absences: Vec<String>,
}

impl Nodes {
    pub(super) fn of(report: &Report) -> Option<Self> {
        (!report.nodes.is_empty()).then(|| Self {
            tally: (!super::has_a_table(report)).then(|| tally(report)),
            absences: absences(report),
        })
    }
}

fn absences(report: &Report) -> Vec<String> {
    let mut absent = BTreeMap::<_, Vec<_>>::new();
    for row in &report.nodes {
        if let Some(why) = &row.absence {
            absent.entry(why.to_string()).or_default().push(&row.name);
        }
    }
    let line = |(why, names)| format!("{}: {why}", list(names));
    absent.into_iter().map(line).collect()
}

/// "47 nodes healthy; worker-3 and worker-9: bridge-netfilter-off"
fn tally(report: &Report) -> String {
    let rows = &report.nodes;
    let mut by_verdict = Vec::<(String, Vec<_>)>::new();
    for row in rows.iter().filter(|row| row.status != Status::Healthy) {
        let mut verdicts: Vec<_> = row
            .causes
            .iter()
            .map(|cause| placed(cause, row, report))
            .collect();
        if verdicts.is_empty() {
            let verdict = row.absence.as_ref().map_or("inconclusive", |_| "no report");
            verdicts.push(verdict.to_owned());
        }
        for verdict in verdicts {
            match by_verdict.iter_mut().find(|(known, _)| *known == verdict) {
                Some((_, names)) => names.push(&row.name),
                None => by_verdict.push((verdict, vec![&row.name])),
            }
        }
    }
    let healthy = rows.iter().filter(|row| row.status == Status::Healthy);
    let healthy = Some(healthy.count()).filter(|nodes| *nodes > 0);
    let healthy = healthy.map(|nodes| format!("{} healthy", count(nodes, "node")));
    let others = by_verdict.iter();
    let others = others.map(|(verdict, names)| format!("{}: {verdict}", list(names)));
    let parts: Vec<_> = healthy.into_iter().chain(others).collect();
    parts.join("; ")
}

/// Says where the fault is, if that is not among the nodes whose clients meet it.
fn placed(cause: &Cause, row: &NodeReport, report: &Report) -> String {
    let met = report.findings.iter();
    let met = met.filter(|one| one.cause == cause && one.clients_on.contains(&row.name));
    let met = met.filter(|one| !one.place.node.is_empty());
    let elsewhere = met.filter(|one| !one.clients_on.contains(&one.place.node));
    match elsewhere
        .map(|one| &one.place.node)
        .collect::<BTreeSet<_>>()
    {
        places if places.is_empty() => cause.to_string(),
        places => format!("{cause} (found on {})", list(places)),
    }
}
