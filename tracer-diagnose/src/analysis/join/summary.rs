//! One report for many nodes: a finding for each fault, and a row for each node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tracer_model::record::{Note, Visibility};
use tracer_model::text::{HostName, Text, list, text};

use super::following::{ClientFinding, Joined};
use super::node_analysis::NodeAnalysis;
use crate::analysis::headline;

use crate::finding::Finding;
use crate::ranking::{examine_together, rank};
use crate::report::{Coverage, DestinationReport, NodeReport, Report, Status, Step, StepStatus};

/// With `is_whole`, no node is absent.
pub fn of(joined: Joined, is_whole: bool) -> Report {
    let Joined {
        analyses,
        judged,
        owners,
        mut findings,
        example,
    } = joined;
    let judged_nodes: Vec<_> = judged.iter().map(|&index| &analyses[index]).collect();
    let lost = analyses.iter().map(|analysis| analysis.report.lost_events);
    let names: BTreeSet<_> = judged_nodes
        .iter()
        .map(|analysis| &analysis.summary.name)
        .collect();
    let mut report = Report::new(
        list(names),
        weakest(analyses),
        lost.fold(0, u64::saturating_add),
    );
    for finding in examine_together(owners) {
        if judged_nodes
            .iter()
            .all(|analysis| analysis.summary.question.is_about_the_node())
        {
            let is_there = |index: &&usize| analyses[**index].summary.name == finding.place.node;
            let capture_index = *judged.iter().find(is_there).unwrap_or(&judged[0]);
            findings.push(ClientFinding {
                capture_index,
                finding,
                journey: None,
            });
        } else if findings
            .iter()
            .all(|one| one.finding.cause != finding.cause)
        {
            report.notes.push(finding.summary.into());
        }
    }
    report.nodes = rows(analyses, judged, &findings);
    for backend in report
        .nodes
        .iter()
        .flat_map(|row| row.backends.clone())
        .collect::<Vec<_>>()
    {
        report.add_to_backend(backend);
    }
    merge_findings(&mut report, analyses, findings);
    if report.findings.is_empty() {
        let local = || {
            judged_nodes
                .iter()
                .find_map(|one| one.report.exchanges.first())
                .cloned()
        };
        report.exchanges.extend(example.or_else(local));
    }
    report.destinations =
        DestinationReport::merged(judged_nodes.iter().flat_map(|one| &one.report.destinations));
    report.is_partial = judged_nodes.iter().any(|one| one.report.is_partial);
    report.steps = steps(&report, &judged_nodes);
    report.notes.extend(notes(analyses));
    coverage(&mut report, &judged_nodes);
    headline::of_join(
        &mut report,
        &judged_nodes[0].summary.question,
        &judged_nodes[0].report,
        is_whole,
    );
    report
}

/// Those of a node whose client met the first finding. The joined finding may be surer than its own.
fn steps(report: &Report, judged_nodes: &[&NodeAnalysis]) -> Vec<Step> {
    let first = report.findings.first();
    let has_met_it =
        |one: &&&NodeAnalysis| first.is_some_and(|it| it.clients_on.contains(&one.summary.name));
    let own = &judged_nodes
        .iter()
        .find(has_met_it)
        .unwrap_or(&judged_nodes[0])
        .report;
    let mut steps = own.steps.clone();
    let is_amiss =
        |step: &Step| matches!(step.status, StepStatus::Failed | StepStatus::Inconclusive);
    // Only the far node may have known of it.
    let amiss = (steps.iter().position(is_amiss)).or(steps.len().checked_sub(1));
    if let Some((index, finding)) = amiss.zip(first.filter(|it| it.is_decisive())) {
        (steps[index].status, steps[index].exchange) = (StepStatus::Failed, finding.exchange);
    }
    steps
}

pub fn weakest(analyses: &[NodeAnalysis]) -> Visibility {
    let all = || analyses.iter().map(|analysis| &analysis.report.visibility);
    let least = all().min_by_key(|one| (one.tracepoints, one.function_probes));
    let gaps = attributed(analyses, |report| report.visibility.gaps.clone());
    Visibility {
        gaps,
        ..least.cloned().unwrap_or_default()
    }
}

fn rows(
    analyses: &[NodeAnalysis],
    judged: &[usize],
    findings: &[ClientFinding],
) -> Vec<NodeReport> {
    let mut rows: BTreeMap<_, NodeReport> = BTreeMap::new();
    for NodeAnalysis {
        summary, report, ..
    } in judged.iter().map(|&index| &analyses[index])
    {
        let row = rows.entry(summary.identity()).or_default();
        row.name.clone_from(&summary.name);
        row.backends.extend(report.backends.iter().cloned());
        // Its failures may all be those of other nodes' clients. Its own are added below.
        if report.status == Status::Healthy || !report.findings.is_empty() {
            row.status = Status::Healthy;
        }
    }
    for ClientFinding {
        capture_index,
        finding,
        ..
    } in findings
    {
        let Some(row) = rows.get_mut(&analyses[*capture_index].summary.identity()) else {
            continue;
        };
        row.add(finding);
    }
    rows.into_values().collect()
}

/// The same fault on many nodes is one finding, with the journey of the surest.
fn merge_findings(
    report: &mut Report,
    analyses: &[NodeAnalysis],
    mut findings: Vec<ClientFinding>,
) {
    struct Group<'a> {
        first: ClientFinding,
        clients_on: BTreeSet<&'a HostName>,
        places: BTreeSet<HostName>,
    }
    findings.sort_by_key(|one| (!one.finding.is_decisive(), one.finding.confidence));
    let (mut groups, mut positions) = (Vec::<Group>::new(), HashMap::new());
    for one in findings {
        let Finding {
            cause,
            rule,
            subject,
            place,
            count,
            ..
        } = one.finding.clone();
        let client = &analyses[one.capture_index].summary.name;
        let key = (cause, rule.map(|rule| (rule.chain, rule.text)), subject);
        let position = *positions.entry(key).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => {
                group.first.finding.count += count;
                group.first.finding.add_affected(&one.finding.affected);
            }
            None => groups.push(Group {
                first: one,
                clients_on: BTreeSet::new(),
                places: BTreeSet::new(),
            }),
        }
        groups[position].clients_on.insert(client);
        groups[position].places.insert(place.node);
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.clients_on.len()));
    let mut journeys = Vec::new();
    let merged = groups.into_iter().map(
        |Group {
             first,
             clients_on,
             mut places,
         }| {
            places.remove(&first.finding.place.node);
            let elsewhere =
                (!places.is_empty()).then(|| text!("The same was found on {}.", list(places)));
            journeys.push(first.journey);
            Finding {
                clients_on: clients_on.into_iter().cloned().collect(),
                exchange: Some(journeys.len() - 1),
                ..first.finding.evidence(elsewhere)
            }
        },
    );
    report.findings = rank(merged.collect());
    for finding in &mut report.findings {
        let journey = finding.exchange.and_then(|index| journeys[index].take());
        finding.exchange = journey.is_some().then_some(report.exchanges.len());
        report.exchanges.extend(journey);
    }
}

fn notes(analyses: &[NodeAnalysis]) -> impl Iterator<Item = Note> {
    let is_redacted = analyses.iter().any(|one| one.report.is_redacted());
    let is_wanted = |note: &&Note| match note {
        Note::Redacted => false,
        // Each journey names its pod, and a line for every node would bury the notes that matter.
        Note::Picked(_) => analyses.len() <= 2,
        _ => true,
    };
    let lines = attributed(analyses, |report| {
        report
            .notes
            .iter()
            .filter(is_wanted)
            .map(Text::from)
            .collect()
    });
    (is_redacted.then_some(Note::Redacted).into_iter()).chain(lines.into_iter().map(Note::from))
}

/// Each distinct line once, after the names of the nodes that it is from.
fn attributed(analyses: &[NodeAnalysis], lines_of: impl Fn(&Report) -> Vec<Text>) -> Vec<Text> {
    let mut sources: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for analysis in analyses {
        for line in lines_of(&analysis.report) {
            sources
                .entry(line)
                .or_default()
                .insert(&analysis.summary.name);
        }
    }
    let mut lines: Vec<_> = sources.into_iter().collect();
    lines.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
    lines
        .into_iter()
        .map(|(line, nodes)| text!("{}: {line}", list(nodes)))
        .collect()
}

fn coverage(report: &mut Report, judged_nodes: &[&NodeAnalysis]) {
    let first = &judged_nodes[0].report;
    if judged_nodes.len() == 1 {
        (report.tested, report.not_tested) = (first.tested.clone(), first.not_tested.clone());
        return;
    }
    let on_every_node = |lines_of: fn(&Report) -> &Vec<Coverage>| {
        let lines = lines_of(first)
            .iter()
            .filter(|line| !line.speaks_for_one_node());
        let common = lines.filter(|line| {
            judged_nodes
                .iter()
                .all(|other| lines_of(&other.report).contains(line))
        });
        common.cloned().collect::<Vec<_>>()
    };
    let reached: Vec<_> = report
        .backends
        .iter()
        .filter(|one| one.answered > 0)
        .map(|one| one.address)
        .collect();
    let nodes = report.nodes.len();
    report.tested = on_every_node(|report| &report.tested);
    report.not_tested = on_every_node(|report| &report.not_tested);
    for kind in [true, false] {
        let counts = judged_nodes
            .iter()
            .flat_map(|one| &one.report.not_tested)
            .filter_map(|line| match *line {
                Coverage::RareLoss { of_queries, probes } if of_queries == kind => Some(probes),
                _ => None,
            });
        let fewest = counts.min().map(|probes| Coverage::RareLoss {
            of_queries: kind,
            probes,
        });
        report.not_tested.extend(fewest);
    }
    if !reached.is_empty() {
        report.tested.insert(
            0,
            Coverage::RequestsOnNodes {
                nodes,
                backends: reached,
            },
        );
        report.not_tested.extend(
            (!judged_nodes[0].summary.question.is_a_watch()).then_some(Coverage::OtherPods),
        );
    }
}
