//! What comes of holding the nodes to the API, and of a sweep and its traces.

mod answers;
mod coverage;
mod faults;
mod grouping;
mod rows;
#[cfg(test)]
mod tests;

pub use answers::add_to_the_answers;
use faults::Faults;
use tracer_model::record::{Sweep, Visibility};
use tracer_model::text::{HostName, ServiceName, Text, count, list, sorted_set, text};

use super::following::Joined;
use super::summary::weakest;
use crate::evidence::Api;
use crate::finding::Finding;
use crate::report::{Check, CheckKind, CheckStatus, ExchangeReport, NodeReport, Report, Status};

/// One run that traced some of a sweep's failures.
pub struct Trace {
    is_of_dns: bool,
    clients: Vec<HostName>,
    sightings: Vec<Sighting>,
    visibility: Visibility,
    lost_events: u64,
}

struct Sighting {
    /// The client's.
    node: HostName,
    finding: Finding,
    journey: Option<ExchangeReport>,
}

impl Trace {
    pub fn of(
        Joined {
            analyses,
            judged,
            findings,
            ..
        }: Joined,
    ) -> Self {
        let name = |index: usize| analyses[index].summary.name.clone();
        let sightings = findings.into_iter().map(|one| Sighting {
            node: name(one.capture_index),
            finding: one.finding,
            journey: one.journey,
        });
        Self {
            is_of_dns: analyses
                .iter()
                .any(|one| one.summary.question.is_about_dns()),
            clients: judged.iter().map(|index| name(*index)).collect(),
            sightings: sightings.collect(),
            visibility: weakest(analyses),
            lost_events: analyses
                .iter()
                .map(|it| it.report.lost_events)
                .fold(0, u64::saturating_add),
        }
    }
}

pub fn of_a_check(sweep: &Sweep, api: &Api, traces: Vec<Trace>) -> Report {
    let nodes = sorted_set(sweep.trials.iter().map(|trial| &trial.from));
    let visibilities = traces.iter().map(|trace| &trace.visibility);
    let least = visibilities.min_by_key(|one| (one.tracepoints, one.function_probes));
    let lost = traces
        .iter()
        .map(|trace| trace.lost_events)
        .fold(0, u64::saturating_add);
    let mut report = Report::new(list(&nodes), least.cloned().unwrap_or_default(), lost);
    let faults = Faults::of(sweep, api, traces, true);
    report.checks = rows::of(sweep, api, &faults);
    coverage::of_the_comparison(&mut report, api);
    coverage::of_a_check(&mut report, sweep, &faults);
    report.nodes = nodes.into_iter().map(NodeReport::healthy).collect();
    (report.findings, report.exchanges) = (faults.findings, faults.journeys);
    answers::mark_the_nodes(&mut report.nodes, &report.findings);
    for cell in report.checks.iter().flat_map(|check| &check.cells) {
        if cell.status == CheckStatus::Inconclusive
            && let Ok(at) = report
                .nodes
                .binary_search_by(|row| row.name.cmp(&cell.node))
            && report.nodes[at].status == Status::Healthy
        {
            report.nodes[at].status = Status::Inconclusive;
        }
    }
    let is_in_doubt = report
        .checks
        .iter()
        .any(|check| check.status == CheckStatus::Inconclusive);
    report.status = match report.findings.first() {
        Some(first) if first.is_decisive() => Status::Broken,
        None if !is_in_doubt && !report.nodes.is_empty() => Status::Healthy,
        _ => Status::Inconclusive,
    };
    report.headline = headline(&report);
    report
}

fn headline(report: &Report) -> Text {
    let with = |status, kind| {
        let is_it = |check: &&Check| (check.status, check.kind) == (status, kind);
        report.checks.iter().filter(is_it).count()
    };
    let services = report
        .checks
        .iter()
        .filter(|check| check.kind == CheckKind::Service)
        .count();
    let parts = |status| {
        let paths = match (with(status, CheckKind::Path), report.nodes.len()) {
            (0, _) => None,
            (some, all) if some == all => Some(text!("the paths between {all} nodes")),
            (some, _) => Some(text!("the paths to {}", count(some, "node"))),
        };
        let has_dns = with(status, CheckKind::Dns) > 0;
        // That DNS is broken says it of its Service too.
        let is_told = |it: &Finding| {
            has_dns
                && status == CheckStatus::Broken
                && it.services.iter().any(ServiceName::is_the_clusters_dns)
        };
        let told = usize::from(
            report
                .findings
                .iter()
                .filter(|it| it.is_decisive())
                .any(is_told),
        );
        let of_services = match with(status, CheckKind::Service).saturating_sub(told) {
            0 => None,
            some if some == services => Some(count(some, "Service")),
            some => Some(text!("{some} of {services} Services")),
        };
        let is_rules_alone = status != CheckStatus::Healthy && with(status, CheckKind::Rules) > 0;
        let all = [
            has_dns.then(|| text!("DNS")),
            is_rules_alone.then(|| text!("the nodes' rules")),
            paths,
            of_services,
        ];
        Vec::from_iter(all.into_iter().flatten())
    };
    let faults = count(
        report
            .findings
            .iter()
            .filter(|one| one.is_decisive())
            .count(),
        "fault",
    );
    let status = match report.status {
        Status::Healthy => CheckStatus::Healthy,
        Status::Broken => CheckStatus::Broken,
        Status::Inconclusive => CheckStatus::Inconclusive,
    };
    match (report.status, parts(status)) {
        (Status::Broken, parts) if parts.is_empty() => text!("The cluster has {faults}"),
        (Status::Broken, parts) => text!("The cluster has {faults}, in {}", list(parts)),
        (_, parts) if parts.is_empty() => {
            text!("No fault was found, and nothing was shown to work")
        }
        (Status::Healthy, parts) => text!("No fault was found. Working: {}", list(parts)),
        (Status::Inconclusive, parts) => text!("No fault was proven. In doubt: {}", list(parts)),
    }
}
