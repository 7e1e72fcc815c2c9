//! The report on what the monitors have kept. Each journey is a node's own view, judged alone.

use std::time::SystemTime;

use anyhow::Result;
use humantime::format_rfc3339_seconds;
use tracer_diagnose::analysis::join;
use tracer_diagnose::diagnose::Finding;
use tracer_diagnose::report::{NodeReport, Report, Status};
use tracer_model::record::Visibility;
use tracer_model::text::{count, list};

use super::campaign::Outcomes;
use super::conclusion::add_absent;

pub fn report(mut answers: Outcomes) -> Result<Report> {
    let mut report = Report::new("", Visibility::default(), 0);
    let (mut failures, mut since) = (Vec::new(), SystemTime::UNIX_EPOCH);
    for (node, outcome) in &mut answers {
        let Ok(testimony) = outcome else { continue };
        since = testimony
            .monitoring_since
            .map_or(since, |own| own.max(since));
        let mut row = NodeReport {
            name: node.clone(),
            status: Status::Healthy,
            ..NodeReport::default()
        };
        for capture in &mut testimony.captures {
            let alone = join(&[capture.keep()])?;
            // That it failed is known, even if it does not replay to a finding.
            if row.status != Status::Broken {
                row.status = match alone.status {
                    Status::Broken => Status::Broken,
                    _ => Status::Inconclusive,
                };
            }
            let cause = alone.findings.first().map(|finding| finding.cause);
            row.causes
                .extend(cause.filter(|cause| !row.causes.contains(cause)));
            failures.push((capture.failed_at.unwrap_or(since), alone));
        }
        report.nodes.push(row);
    }
    failures.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    report.node = list(report.nodes.iter().map(|row| &row.name));
    let any = |status| report.nodes.iter().any(|row| row.status == status);
    let worst = [Status::Broken, Status::Inconclusive, Status::Healthy];
    report.status = worst.into_iter().find(|one| any(*one)).unwrap_or_default();
    let failing = report
        .nodes
        .iter()
        .filter(|row| row.status != Status::Healthy);
    report.headline = match failures.first() {
        Some((latest, _)) => format!(
            "DNS has failed on {}, last at {}",
            list(failing.map(|row| &row.name)),
            timestamp(*latest)
        ),
        None => format!(
            "The monitor saw no DNS failure on {} since {}",
            count(report.nodes.len(), "node"),
            timestamp(since)
        ),
    };
    for (time, alone) in failures {
        add(&mut report, time, alone);
    }
    report.findings.sort_by_key(|one| !one.is_decisive());
    report.not_tested = vec!["DNS as it is now: `nettrace fleet dns` probes that".to_owned()];
    add_absent(&mut report, &answers);
    Ok(report)
}

fn add(report: &mut Report, time: SystemTime, mut alone: Report) {
    let Some(finding) = alone.findings.drain(..).next() else {
        return;
    };
    let journey = finding.exchange.and_then(|at| alone.exchanges.get(at));
    report.findings.push(Finding {
        summary: format!("At {}: {}", timestamp(time), finding.summary),
        exchange: journey.map(|_| report.exchanges.len()),
        ..finding
    });
    report.exchanges.extend(journey.cloned());
    report.visibility = alone.visibility;
}

/// Formatting fails past the year 9999, and the time is an agent's word.
fn timestamp(time: SystemTime) -> String {
    let mut text = String::new();
    let written = std::fmt::write(&mut text, format_args!("{}", format_rfc3339_seconds(time)));
    written.map_or("an unknown time".to_owned(), |()| text)
}
