//! The report on what the monitors have kept. Each journey is a node's own view, judged alone.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use humantime::format_rfc3339_seconds;
use tracer_model::record::{ClusterFacts, Visibility};
use tracer_model::text::{HostName, Term, count, list, sorted_set, text};

use super::node_analysis::NodeAnalysis;
use crate::finding::Finding;
use crate::report::{Coverage, NodeReport, Report, Status};

pub fn report(analyses: Vec<NodeAnalysis>, facts: &ClusterFacts) -> Report {
    let names = sorted_set(facts.monitored.iter().map(|(name, _)| name));
    let mut report = Report::new(list(&names), Visibility::default(), 0);
    let row = |name: &HostName| NodeReport {
        name: name.clone(),
        status: Status::Healthy,
        ..NodeReport::default()
    };
    let mut rows: BTreeMap<_, _> = names
        .into_iter()
        .map(|name| (name.clone(), row(name)))
        .collect();
    let mut failures: Vec<_> = analyses
        .into_iter()
        .map(|one| (failed_at(&one), one))
        .collect();
    failures.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    let latest = failures.first().map(|(time, _)| *time);
    for (
        time,
        NodeAnalysis {
            summary,
            report: own_report,
            ..
        },
    ) in failures
    {
        let row = rows.entry(summary.name).or_insert_with_key(row);
        // That it failed is known, even if it does not replay to a finding.
        row.status = match row.status == Status::Broken || own_report.status == Status::Broken {
            true => Status::Broken,
            false => Status::Inconclusive,
        };
        let Some(finding) = own_report.findings.into_iter().next() else {
            continue;
        };
        if !row.causes.contains(&finding.cause) {
            row.causes.push(finding.cause);
        }
        let journey = finding.exchange.and_then(|at| own_report.exchanges.get(at));
        report.findings.push(Finding {
            summary: text!("At {}: {}", timestamp(time), finding.summary),
            exchange: journey.map(|_| report.exchanges.len()),
            clients_on: vec![row.name.clone()],
            ..finding
        });
        report.exchanges.extend(journey.cloned());
        report.visibility = own_report.visibility;
    }
    report.nodes = rows.into_values().collect();
    let any = |status: &Status| report.nodes.iter().any(|row| row.status == *status);
    let worst = [Status::Broken, Status::Inconclusive, Status::Healthy];
    report.status = worst.into_iter().find(any).unwrap_or_default();
    let failing = report
        .nodes
        .iter()
        .filter(|row| row.status != Status::Healthy);
    report.headline = match latest {
        Some(time) => text!(
            "DNS has failed on {}, last at {}",
            list(failing.map(|row| &row.name)),
            timestamp(time)
        ),
        None => text!(
            "The monitor saw no DNS failure on {} since {}",
            count(report.nodes.len(), "node"),
            timestamp(
                facts
                    .monitored
                    .iter()
                    .map(|(_, since)| *since)
                    .max()
                    .unwrap_or(0)
            )
        ),
    };
    // They happened at different times, so none is taken for a consequence of another.
    report.findings.sort_by_key(|one| !one.is_decisive());
    report.not_tested = vec![Coverage::AsItIsNow];
    report
}

/// In Unix seconds.
fn failed_at(failure: &NodeAnalysis) -> u64 {
    let started = failure
        .report
        .exchanges
        .iter()
        .filter_map(|one| one.started_unix_us)
        .max();
    started.map_or(failure.summary.taken_unix_ms / 1000, |time| {
        time / 1_000_000
    })
}

/// The formatter has no room for a year past 9999, which only a damaged capture has.
fn timestamp(seconds: u64) -> Term {
    match seconds {
        ..253_402_300_800 => format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds))
            .to_string()
            .into(),
        _ => "an unknown time".into(),
    }
}
