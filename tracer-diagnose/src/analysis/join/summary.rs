//! One report for many nodes: a finding for each fault, and a row for each node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tracer_model::record::{Subject, Visibility};
use tracer_model::text::{count, list};

use super::Met;
use super::account::Account;
use crate::analysis::coverage::OTHER_CLIENTS;
use crate::analysis::headline;
use crate::diagnose::{Atlas, Finding, Findings, duplicates};
use crate::report::{ExchangeReport, NodeReport, Report, Status};

pub fn of(
    accounts: &[Account],
    judged: &[usize],
    mut met: Vec<Met>,
    example: Option<ExchangeReport>,
    atlas: &Atlas,
) -> Report {
    let own: Vec<_> = judged.iter().map(|&index| &accounts[index]).collect();
    let lost = accounts.iter().map(|account| account.report.lost_events);
    let names: BTreeSet<_> = own.iter().map(|account| &account.station.name).collect();
    let mut report = Report::new(
        &list(names),
        weakest(accounts),
        lost.fold(0, u64::saturating_add),
    );
    for duplicate in duplicates(atlas) {
        if own
            .iter()
            .all(|account| account.station.question.subject == Subject::Doctor)
        {
            let is_there = |index: &&usize| accounts[**index].station.name == duplicate.place.node;
            let account = *judged.iter().find(is_there).unwrap_or(&judged[0]);
            met.push(Met {
                account,
                finding: duplicate,
                journey: None,
            });
        } else if met.iter().all(|one| one.finding.cause != duplicate.cause) {
            report.notes.push(duplicate.summary);
        }
    }
    report.nodes = rows(accounts, judged, &met);
    for backend in report
        .nodes
        .iter()
        .flat_map(|row| row.backends.clone())
        .collect::<Vec<_>>()
    {
        report.add_to_backend(backend);
    }
    merge_findings(&mut report, accounts, met);
    if report.findings.is_empty() {
        let local = || {
            own.iter()
                .find_map(|one| one.report.exchanges.first())
                .cloned()
        };
        report.exchanges.extend(example.or_else(local));
    }
    report.notes.extend(notes(accounts));
    coverage(&mut report, &own);
    headline::of_join(&mut report, &own[0].station.question, &own[0].report);
    report
}

fn weakest(accounts: &[Account]) -> Visibility {
    let all = || accounts.iter().map(|account| &account.report.visibility);
    let least = all().min_by_key(|one| (one.tracepoints, one.function_probes));
    let gaps = attributed(accounts, |report| &report.visibility.gaps);
    Visibility {
        gaps,
        ..least.cloned().unwrap_or_default()
    }
}

fn rows(accounts: &[Account], judged: &[usize], met: &[Met]) -> Vec<NodeReport> {
    let mut rows: BTreeMap<_, NodeReport> = BTreeMap::new();
    for Account {
        station, report, ..
    } in judged.iter().map(|&index| &accounts[index])
    {
        let row = rows.entry(station.identity()).or_default();
        row.name.clone_from(&station.name);
        row.backends.extend(report.backends.iter().cloned());
        // A watch's failures may all turn out to be other nodes' clients'.
        if report.status == Status::Healthy || !report.findings.is_empty() {
            row.status = Status::Healthy;
        }
    }
    for Met {
        account, finding, ..
    } in met
    {
        let Some(row) = rows.get_mut(&accounts[*account].station.identity()) else {
            continue;
        };
        row.status = match finding.is_decisive() || row.status == Status::Broken {
            true => Status::Broken,
            false => Status::Inconclusive,
        };
        if !row.causes.contains(&finding.cause) {
            row.causes.push(finding.cause);
        }
    }
    rows.into_values().collect()
}

/// The same fault on many nodes is one finding, with the journey of the surest.
fn merge_findings(report: &mut Report, accounts: &[Account], mut met: Vec<Met>) {
    struct Group<'a> {
        first: Met,
        clients_on: BTreeSet<&'a String>,
        places: BTreeSet<String>,
    }
    met.sort_by_key(|one| (!one.finding.is_decisive(), one.finding.confidence));
    let (mut groups, mut positions) = (Vec::<Group>::new(), HashMap::new());
    for one in met {
        let Finding {
            cause,
            rule,
            subject,
            place,
            count,
            ..
        } = one.finding.clone();
        let client = &accounts[one.account].station.name;
        let key = (cause, rule.map(|rule| (rule.chain, rule.text)), subject);
        let position = *positions.entry(key).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.first.finding.count += count,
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
    let findings = groups.into_iter().map(
        |Group {
             first,
             clients_on,
             mut places,
         }| {
            places.remove(&first.finding.place.node);
            let elsewhere =
                (!places.is_empty()).then(|| format!("The same was found on {}.", list(places)));
            journeys.push(first.journey);
            Finding {
                clients_on: clients_on.into_iter().cloned().collect(),
                exchange: Some(journeys.len() - 1),
                ..first.finding.evidence(elsewhere)
            }
        },
    );
    report.findings = Findings::distinct(findings.collect()).ranked();
    for finding in &mut report.findings {
        let journey = finding.exchange.and_then(|index| journeys[index].take());
        finding.exchange = journey.is_some().then_some(report.exchanges.len());
        report.exchanges.extend(journey);
    }
}

fn notes(accounts: &[Account]) -> Vec<String> {
    let mut notes = attributed(accounts, |report| &report.notes);
    // Each journey names its pod, and a line for every node would bury the notes that matter.
    notes.retain(|note| accounts.len() <= 2 || !note.ends_with(crate::analysis::PICKED_NOTE_END));
    notes
}

/// Each distinct line once, behind the nodes that it is from.
fn attributed(accounts: &[Account], lines_of: impl Fn(&Report) -> &Vec<String>) -> Vec<String> {
    let mut sources: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for account in accounts {
        for line in lines_of(&account.report) {
            sources
                .entry(line)
                .or_default()
                .insert(&account.station.name);
        }
    }
    let mut lines: Vec<_> = sources.into_iter().collect();
    lines.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
    lines
        .into_iter()
        .map(|(line, nodes)| format!("{}: {line}", list(nodes)))
        .collect()
}

fn coverage(report: &mut Report, own: &[&Account]) {
    let first = &own[0].report;
    if own.len() == 1 {
        (report.tested, report.not_tested) = (first.tested.clone(), first.not_tested.clone());
        return;
    }
    let on_every_node = |lines_of: fn(&Report) -> &Vec<String>| {
        let lines = lines_of(first)
            .iter()
            .filter(|line| !line.contains("this node") && *line != OTHER_CLIENTS);
        let common = lines.filter(|line| {
            own.iter()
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
    let nodes = count(report.nodes.len(), "node");
    report.tested = on_every_node(|report| &report.tested);
    report.not_tested = on_every_node(|report| &report.not_tested);
    if !reached.is_empty() {
        report.tested.insert(
            0,
            format!("requests on {nodes}, reaching {}", list(reached)),
        );
        report
            .not_tested
            .extend((!own[0].station.question.watch).then(|| "other pods as clients".to_owned()));
    }
}
