//! Who suffers from what, in a line for each cause, and who did not report.

use std::collections::{BTreeMap, BTreeSet};

use tracer_diagnose::diagnose::Cause;
use tracer_diagnose::report::{NodeReport, Report, Status};
use tracer_model::text::{count, list};

use super::node_table::node_table;
use super::page::{PLAIN, Page, UNSURE};

const MAX_REASONS: usize = 8;

pub fn nodes(page: &mut Page, report: &Report, verbose: bool) {
    if report.nodes.is_empty() {
        return;
    }
    page.gap();
    node_table(page, report, verbose);
    page.gap();
    page.field("Nodes", [tally(report)], PLAIN);
    let mut absent = BTreeMap::<_, Vec<_>>::new();
    for row in &report.nodes {
        if let Some(why) = &row.absence {
            absent.entry(why).or_default().push(&row.name);
        }
    }
    let mut lines: Vec<_> = (absent.iter())
        .map(|(why, names)| format!("{}: {why}", list(names)))
        .collect();
    if lines.len() > MAX_REASONS && !verbose {
        let more = lines.split_off(MAX_REASONS).len();
        lines.push(format!("and {more} more, which -v shows"));
    }
    page.field("No report", lines, UNSURE);
}

/// "47 nodes healthy; worker-3 and worker-9: bridge-netfilter-off"
fn tally(report: &Report) -> String {
    let rows = &report.nodes;
    let mut by_verdict = Vec::<(String, Vec<_>)>::new();
    for row in rows.iter().filter(|row| row.status != Status::Healthy) {
        let mut verdicts: Vec<_> = row
            .causes
            .iter()
            .map(|cause| placed(*cause, row, report))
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
fn placed(cause: Cause, row: &NodeReport, report: &Report) -> String {
    let met = report.findings.iter();
    let met = met.filter(|one| one.cause == cause && one.clients_on.contains(&row.name));
    let elsewhere = met.filter(|one| !one.clients_on.contains(&one.place.node));
    match elsewhere
        .map(|one| &one.place.node)
        .collect::<BTreeSet<_>>()
    {
        places if places.is_empty() => cause.to_string(),
        places => format!("{cause} (found on {})", list(places)),
    }
}

#[cfg(test)]
mod tests {
    use tracer_diagnose::report::BackendCount;

    use super::*;
    use crate::page::WIDTH;

    fn fleet_of_49_with_20_backends() -> Report {
        let mut report = Report::default();
        for number in 1..=49 {
            let is_broken = [3, 9].contains(&number);
            let backend = |host| BackendCount {
                address: ([10, 244, 0, host], 53).into(),
                sent: 4,
                answered: if is_broken && host == 20 { 0 } else { 4 },
            };
            (1..=20).for_each(|host| report.add_to_backend(backend(host)));
            report.nodes.push(NodeReport {
                name: format!("worker-{number}"),
                status: if is_broken {
                    Status::Broken
                } else {
                    Status::Healthy
                },
                causes: Vec::from_iter(is_broken.then_some(Cause::BridgeNetfilterOff)),
                backends: (1..=20).map(backend).collect(),
                absence: None,
            });
        }
        report
    }

    fn text(report: &Report, verbose: bool) -> String {
        let mut page = Page::default();
        nodes(&mut page, report, verbose);
        anstream::adapter::strip_str(&page.finish()).to_string()
    }

    #[test]
    fn a_large_fleet_fits_a_screen_with_its_failures_first() {
        let text = text(&fleet_of_49_with_20_backends(), false);
        let lines: Vec<_> = text.lines().collect();
        assert!(
            lines[0].starts_with("  answered/sent  10.244.0.20:53"),
            "{text}"
        );
        assert!(lines[1].starts_with("  worker-3       ✗ 0/4"), "{text}");
        assert!(
            text.contains("-v shows 37 more nodes and 15 more backends"),
            "{text}"
        );
        assert!(text.contains("47 nodes healthy; worker-3 and worker-9: bridge-netfilter-off"));
        assert!(lines.len() < 20 && lines.iter().all(|line| line.chars().count() <= WIDTH));
    }

    #[test]
    fn verbose_shows_every_cell() {
        let text = text(&fleet_of_49_with_20_backends(), true);
        assert_eq!(text.matches("/4").count(), 49 * 20);
    }

    #[test]
    fn an_agents_words_stay_text() {
        let mut report = fleet_of_49_with_20_backends();
        report.nodes[0].absence = Some("\u{1b}[2Jgone".to_owned());
        assert!(text(&report, false).contains("\\u{1b}[2Jgone"));
    }
}
