//! The report on what the monitors have kept. Each journey is a node's own view, judged alone.

mod merging;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use merging::{Merged, merge};
use tracer_model::record::{Incident, IncidentState, Topic, Visibility};
use tracer_model::text::{RuleText, Text, count, list, sorted_set, text};

use super::node_analysis::NodeAnalysis;
use crate::causes;
use crate::evidence::{Api, Asked};
use crate::finding::{Confidence, Finding, Fix, Trait};
use crate::ranking::with_the_api;
use crate::report::{
    Coverage, ExchangeReport, IncidentReport, NodeReport, Report, Status, timestamp,
};

pub struct Recalled {
    incident: Incident,
    /// What its journey replays to, if that was kept and alone shows the cause.
    finding: Option<Finding>,
    journey: Option<ExchangeReport>,
    visibility: Visibility,
}

impl Recalled {
    pub fn new(incident: Incident, mut replayed: Report) -> Self {
        let finding = replayed
            .findings
            .into_iter()
            .find(|it| it.cause.id == &*incident.cause);
        let at = finding.as_ref().and_then(|it| it.exchange).unwrap_or(0);
        let journey = (at < replayed.exchanges.len()).then(|| replayed.exchanges.swap_remove(at));
        Self {
            incident,
            finding,
            journey,
            visibility: replayed.visibility,
        }
    }

    /// A journey of format 1 says only that one query failed.
    pub(super) fn of_a_journey(
        NodeAnalysis {
            summary, report, ..
        }: NodeAnalysis,
    ) -> Option<Self> {
        let finding = report.findings.first()?;
        let started = report
            .exchanges
            .iter()
            .filter_map(|one| one.started_unix_us)
            .max();
        let time_ms = started.map_or(summary.taken_unix_ms, |time| time / 1000);
        let incident = Incident {
            node: summary.name,
            cause: finding.cause.id.into(),
            summary: finding.summary.clone(),
            is_decisive: finding.is_decisive(),
            is_of_dns: true,
            first_unix_ms: time_ms,
            last_unix_ms: time_ms,
            count: 1,
            ..Incident::default()
        };
        Some(Self::new(incident, report))
    }

    /// The one behind it. Nodes with different rules each have a fault of their own.
    fn rule(&self) -> Option<&RuleText> {
        let finding = self
            .finding
            .as_ref()
            .filter(|it| it.cause.is(Trait::ByARule))?;
        Some(&finding.rule.as_ref()?.text)
    }

    /// `None` for a cause that only a later release knows.
    fn finding(&self, api: &Api) -> Option<Finding> {
        let Incident {
            node,
            cause,
            summary,
            is_decisive,
            ..
        } = &self.incident;
        let Some(finding) = self.finding.clone() else {
            let cause = causes::ALL.iter().find(|it| it.id == &**cause)?;
            let confidence = if *is_decisive {
                Confidence::Likely
            } else {
                Confidence::Possible
            };
            return Some(
                Finding::at(node, cause, summary.clone())
                    .at_most(confidence)
                    .fix(ASK_AGAIN),
            );
        };
        let request = self.journey.as_ref().map(ExchangeReport::request);
        Some(with_the_api(
            finding,
            &Asked {
                api,
                node,
                dialled_node: None,
                request,
            },
        ))
    }
}

const ASK_AGAIN: &str = "Ask again without --recent, which sends probes and shows how it is now.";

pub fn report(all: Vec<Recalled>, topic: &Topic, api: &Api) -> Report {
    let monitored = &api.facts.monitored;
    let names = monitored
        .iter()
        .map(|(name, _)| name)
        .chain(all.iter().map(|it| &it.incident.node));

    let mut rows = BTreeMap::from_iter(names.map(|name| (name.clone(), NodeReport::healthy(name))));
    let mut report = Report::new(list(rows.keys()), Visibility::default(), 0);
    for Merged { told, nodes } in merge(all) {
        let mut line = IncidentReport {
            nodes: Vec::from_iter(nodes),
            ..IncidentReport::of(&told.incident)
        };
        line.exchange = told.journey.is_some().then_some(report.exchanges.len());
        let status = match line.state {
            IncidentState::Failing if told.incident.is_decisive => Status::Broken,
            IncidentState::Failing | IncidentState::Quiet => Status::Inconclusive,
            IncidentState::Healed => Status::Healthy,
        };
        let finding = told
            .finding(api)
            .filter(|_| status != Status::Healthy)
            .map(|it| as_it_stands(it, &line));
        for row in rows
            .values_mut()
            .filter(|row| line.nodes.contains(&row.name))
        {
            row.status = worse(row.status, status);
            row.causes.extend(
                finding
                    .iter()
                    .map(|it| it.cause)
                    .find(|it| !row.causes.contains(it)),
            );
        }
        line.finding = finding.is_some().then_some(report.findings.len());
        report.findings.extend(finding);
        report.incidents.push(line);
        if let Some(journey) = told.journey {
            report.exchanges.push(journey);
            report.visibility = told.visibility;
        }
    }
    report.nodes = rows.into_values().collect();
    report.status = report
        .nodes
        .iter()
        .map(|row| row.status)
        .reduce(worse)
        .unwrap_or_default();
    let since = monitored.iter().map(|(_, since)| timestamp(*since)).max();
    let seen = since.map(|since| text!("{} since {since}", count(monitored.len(), "node")));
    report.headline = headline(&report, topic, seen.as_ref());
    report
        .tested
        .extend(seen.map(|seen| Coverage::ByTheClient(text!("real traffic on {seen}"))));
    report.not_tested = vec![Coverage::AsItIsNow];
    report
}

fn worse(one: Status, other: Status) -> Status {
    let worst_first = [Status::Broken, Status::Inconclusive].into_iter();
    worst_first
        .into_iter()
        .find(|it| [one, other].contains(it))
        .unwrap_or(Status::Healthy)
}

/// What may be over gets no command: its rule or its setting may be gone.
fn as_it_stands(finding: Finding, incident: &IncidentReport) -> Finding {
    let IncidentReport {
        first,
        last,
        service,
        services,
        nodes,
        count,
        exchange,
        ..
    } = incident.clone();
    let mut finding = Finding {
        service,
        services,
        clients_on: nodes,
        count,
        exchange,
        ..finding
    };
    finding
        .evidence
        .insert(0, text!("It first failed at {first}, and last at {last}."));
    match incident.state {
        IncidentState::Failing => finding,
        _ => Finding {
            fix: Fix::default(),
            ..finding
        }
        .at_most(Confidence::Possible)
        .fix(text!(
            "It may be over, though nothing shows that it works. {ASK_AGAIN}"
        )),
    }
}

fn headline(report: &Report, topic: &Topic, seen: Option<&Text>) -> Text {
    let Some(worst) = report.incidents.first() else {
        let what = match topic {
            Topic::Dns { .. } => text!("DNS failure"),
            Topic::Service { .. } => text!("failure of {topic}"),
            Topic::Traffic { .. } | Topic::Node | Topic::Cluster => {
                text!("failure of DNS or of a Service")
            }
        };
        return text!(
            "The monitor saw no {what}{}",
            seen.map(|seen| text!(" on {seen}"))
        );
    };
    let alike = Vec::from_iter(report.incidents.iter().filter(|it| it.state == worst.state));
    let subjects = sorted_set(alike.iter().map(|it| &it.subject));
    let verb = if subjects.len() == 1 && worst.services.len() <= 1 {
        "is"
    } else {
        "are"
    };
    let (subjects, nodes) = (
        list(subjects),
        list(sorted_set(alike.iter().flat_map(|it| &it.nodes))),
    );
    let last = alike.iter().map(|it| &it.last).max();
    match worst.state {
        IncidentState::Failing => text!("{subjects} {verb} failing on {nodes}, last at {last}"),
        IncidentState::Quiet => {
            text!("{subjects} failed on {nodes}, last at {last}, and may have healed")
        }
        IncidentState::Healed => {
            text!("Nothing is failing now. {subjects} failed, last at {last}, and healed")
        }
    }
}
