//! Adds to the report of `dns`, `service` or `doctor` what only the API and other nodes can show.

use tracer_model::record::{Aim, Omission, Question, Sweep};
use tracer_model::text::{Text, count, joined, list, sorted_set, text};

use super::faults::Faults;
use super::{Trace, coverage};
use crate::causes::{kube_proxy_not_syncing, no_endpoints};
use crate::evidence::Api;
use crate::finding::{Finding, vacancy};
use crate::ranking::rank;
use crate::report::{NodeReport, Report, Status};

pub fn add_to_the_answers(report: &mut Report, question: &Question, api: &Api, traces: Vec<Trace>) {
    let no_sweep = Sweep::default();
    let (sweep, is_doctor) = (
        api.facts.sweep.as_ref().unwrap_or(&no_sweep),
        question.is_about_the_node(),
    );
    let Faults {
        findings,
        denials,
        journeys,
        verdicts,
    } = Faults::of(sweep, api, traces, is_doctor);
    coverage::of_the_comparison(report, api);
    coverage::of_the_ways_in(report, sweep);
    note_empty_services(report, api, is_doctor);
    let denied = denials.iter().map(|it| {
        text!(
            "From outside, a policy denies it: {}.",
            it.gist.as_ref().unwrap_or(&it.summary)
        )
    });
    report.notes.extend(denied.map(Into::into));

    let was_broken = report.status == Status::Broken;
    let mut added = Vec::new();
    for mut finding in findings {
        let behind = finding
            .clients_on
            .iter()
            .filter_map(|node| api.behind(node));
        let is_harmless = finding.cause == &kube_proxy_not_syncing::CAUSE
            && behind.clone().all(|it| it.services == 0);
        let is_alike = |known: &&mut Finding| {
            known.cause == finding.cause && (!is_doctor || known.service == finding.service)
        };
        let is_explained = |known: &Finding| {
            known.cause.rank <= finding.cause.rank
                && known.cause.explains.contains(&finding.cause)
                && (known.place.node == finding.place.node
                    || finding
                        .service
                        .as_ref()
                        .is_some_and(|it| it.is_the_clusters_dns()))
        };
        let is_explained = report.findings.iter().any(is_explained);
        match report.findings.iter_mut().find(is_alike) {
            // The comparison says more than the node alone could.
            Some(known) if known.count == 0 && finding.count == 0 => {
                finding.clients_on = Vec::from_iter(sorted_set(
                    finding
                        .clients_on
                        .into_iter()
                        .chain(known.clients_on.clone()),
                ));
                *known = finding;
            }
            Some(_) => {}
            None if is_explained => {}
            None if is_harmless && !is_doctor => report.notes.push(finding.summary.into()),
            None => {
                let journey = finding.exchange.map(|index| journeys[index].clone());
                finding.exchange = journey.is_some().then_some(report.exchanges.len());
                report.exchanges.extend(journey);
                added.push(finding);
            }
        }
    }
    mark_the_nodes(&mut report.nodes, &added);
    let first_added = added.first().cloned();
    report.findings = rank([std::mem::take(&mut report.findings), added].concat());
    for finding in &mut report.findings {
        finding.services.clear();
    }

    let failed = sweep
        .trials
        .iter()
        .zip(&verdicts)
        .filter(|(_, it)| it.has_failed && it.denial.is_none());
    let (node_ports, outer): (Vec<_>, Vec<_>) = failed
        .map(|it| it.0)
        .partition(|it| it.aim == Aim::NodePort);
    let entered = sorted_set(node_ports.iter().flat_map(|it| &it.to));
    let node_ports = (!entered.is_empty()).then(|| text!("its NodePort on {}", list(entered)));
    let outer = sorted_set(outer.iter().map(|it| text!("{}", it.server)));
    let ways_in = Vec::from_iter(node_ports.into_iter().chain(outer));
    let omissions = api.facts.comparison.iter().flat_map(|it| &it.omissions);
    let unsettled = Vec::from_iter(
        omissions
            .filter(|it| it.1 == Omission::Unsettled)
            .map(|it| &it.0),
    );
    let subject = &question.topic;
    match first_added.filter(Finding::is_decisive) {
        _ if was_broken && !is_doctor => {}
        Some(_) if is_doctor => {
            (report.status, report.headline) = (Status::Broken, of_doctor(report))
        }
        Some(first) if first.exchange.is_none() => {
            let nodes = list(&first.clients_on);
            (report.status, report.headline) = (
                Status::Broken,
                text!("The rules for {subject} are out of date on {nodes}"),
            );
        }
        Some(_) => {
            (report.status, report.headline) = (
                Status::Broken,
                text!("{subject} fails from outside, at {}", list(ways_in)),
            )
        }
        None if report.status != Status::Healthy => {}
        None if !ways_in.is_empty() => {
            (report.status, report.headline) = (
                Status::Inconclusive,
                text!(
                    "{subject} is not proven to work from outside, at {}",
                    list(ways_in)
                ),
            );
        }
        None if !unsettled.is_empty() => {
            report.status = Status::Inconclusive;
            report.headline = text!(
                "{}; the rules on {} may be out of date",
                report.headline,
                list(unsettled)
            );
        }
        None => {}
    }
    if let Some(Finding {
        service: Some(service),
        gist: Some(reason),
        cause,
        ..
    }) = report.findings.first()
        && *cause == &no_endpoints::CAUSE
        && !is_doctor
        && question
            .dialled()
            .is_none_or(|_| api.facts.service.as_ref() == Some(service))
    {
        let what = question.is_about_dns().then_some("DNS is broken, as ");
        report.headline = text!("{what}{service} has no endpoints: {reason}");
    }
}

pub fn mark_the_nodes(rows: &mut [NodeReport], findings: &[Finding]) {
    for finding in findings {
        for row in rows
            .iter_mut()
            .filter(|row| finding.clients_on.binary_search(&row.name).is_ok())
        {
            row.add(finding);
        }
    }
}

fn of_doctor(report: &Report) -> Text {
    let nodes = Vec::from_iter(
        report
            .nodes
            .iter()
            .filter(|row| row.status == Status::Broken)
            .map(|row| &row.name),
    );
    let services = sorted_set(
        report
            .findings
            .iter()
            .filter(|it| it.clients_on.is_empty())
            .flat_map(|it| &it.service),
    );
    let parts = [
        match nodes[..] {
            [] => None,
            [only] => Some(text!("{only}")),
            _ => Some(count(nodes.len(), "node")),
        },
        (!services.is_empty()).then(|| count(services.len(), "Service")),
    ];
    text!(
        "Something is wrong with {}",
        list(parts.into_iter().flatten())
    )
}

fn note_empty_services(report: &mut Report, api: &Api, is_doctor: bool) {
    let facts = api.facts;
    let is_told = report
        .findings
        .iter()
        .any(|one| one.cause == &no_endpoints::CAUSE);
    let note = match (&facts.service, is_doctor) {
        (_, true) => {
            let idle = Vec::from_iter(
                facts
                    .empty
                    .iter()
                    .filter(|it| it.vacancy.is_ordinary())
                    .map(|it| &it.service),
            );
            (!idle.is_empty()).then(|| {
                text!(
                    "With no endpoints, being scaled to zero or starting: {}.",
                    list(idle)
                )
            })
        }
        (Some(service), false) if !is_told => {
            let reason = api
                .empty(service)
                .map(|empty| text!(": {}", vacancy::word(empty).reason));
            let states = facts.why_no_endpoints.iter().map(|state| text!(" {state}"));
            (reason.is_some() || !facts.why_no_endpoints.is_empty()).then(|| {
                text!(
                    "The API lists no ready endpoint for {service}{reason}.{}",
                    joined(states, "")
                )
            })
        }
        _ => None,
    };
    report.notes.extend(note.map(Into::into));
}
