//! The table of a check: how DNS, the rules, the paths to each node and each Service fared.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tracer_model::record::{
    Aim, Omission, Spared, Sweep, SweptService, Trial, TrialResult, Vacancy,
};
use tracer_model::text::{HostName, ServiceName, Text, count, list, sorted_set, text};

use super::coverage;
use super::faults::{Faults, Verdict};
use crate::causes::{kube_proxy_not_syncing, service_rules_missing};
use crate::evidence::Api;
use crate::finding::{Finding, Rank, Subject, vacancy};
use crate::report::{Cell, Check, CheckKind, CheckStatus};

type Judged<'a> = (&'a Trial, &'a Verdict);

pub fn of(sweep: &Sweep, api: &Api, faults: &Faults) -> Vec<Check> {
    let judged = sweep.trials.iter().zip(&faults.verdicts);
    let judged = judged.filter(|(trial, verdict)| {
        verdict.has_failed || trial.result.is_success() || trial.result == TrialResult::Unsent
    });
    let (mut by_node, mut by_service) = (BTreeMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for one @ (trial, _) in judged.clone() {
        if let Some(to) = trial
            .to
            .as_ref()
            .filter(|to| trial.is_direct() && **to != trial.from)
        {
            by_node.entry(to).or_default().push(one);
        }
        trial
            .services
            .iter()
            .for_each(|name| by_service.entry(name).or_default().push(one));
    }
    let mut breaking = HashMap::<&ServiceName, Vec<_>>::new();
    for (index, finding) in faults.findings.iter().enumerate() {
        finding
            .services
            .iter()
            .for_each(|name| breaking.entry(name).or_default().push(index));
    }
    let of_dns = Vec::from_iter(judged.filter(|(trial, _)| trial.is_of_dns()));
    let mut checks = vec![row(CheckKind::Dns, text!("DNS"), &of_dns, &[], faults)];
    checks.extend(of_the_rules(api, faults));
    checks.extend(
        by_node
            .into_iter()
            .filter_map(|(node, trials)| of_a_path(node, trials, faults)),
    );
    checks.extend(sweep.services.iter().map(|service| {
        let trials = by_service.get(&service.name).map_or(&[][..], Vec::as_slice);
        let findings = breaking.get(&service.name).map_or(&[][..], Vec::as_slice);
        of_a_service(
            service,
            row(
                CheckKind::Service,
                text!("{}", service.name),
                trials,
                findings,
                faults,
            ),
            api,
        )
    }));
    checks.sort_by_key(|check| (check.status, check.findings.first().copied(), check.kind));
    checks
}

fn status(findings: &[usize], faults: &Faults) -> Option<CheckStatus> {
    let is_decisive = findings
        .iter()
        .any(|index| faults.findings[*index].is_decisive());
    (!findings.is_empty()).then_some(if is_decisive {
        CheckStatus::Broken
    } else {
        CheckStatus::Inconclusive
    })
}

fn status_of((trial, verdict): &Judged, faults: &Faults) -> CheckStatus {
    status(&verdict.findings, faults).unwrap_or(match verdict.denial {
        Some(_) => CheckStatus::Denied,
        None if trial.result.is_success() => CheckStatus::Healthy,
        None => CheckStatus::Inconclusive,
    })
}

/// `by_state` are the findings that name it, though no trial may have shown them.
fn row(
    kind: CheckKind,
    name: Text,
    trials: &[Judged],
    by_state: &[usize],
    faults: &Faults,
) -> Check {
    let met = trials.iter().flat_map(|(_, verdict)| &verdict.findings);
    let findings = Vec::from_iter(sorted_set(met.chain(by_state).copied()));
    let mut cells = BTreeMap::<&HostName, Cell>::new();
    for one @ (trial, verdict) in trials {
        let status = status_of(one, faults);
        let new = || Cell {
            node: trial.from.clone(),
            status,
            tried: 0,
            passed: 0,
            exchange: verdict.journey,
        };
        let cell = cells.entry(&trial.from).or_insert_with(new);
        cell.tried += u64::from(trial.result != TrialResult::Unsent);
        cell.passed += u64::from(status == CheckStatus::Healthy);
        if status < cell.status {
            (cell.status, cell.exchange) = (status, verdict.journey);
        }
    }
    let worst = cells
        .values()
        .map(|cell| cell.status)
        .chain(status(&findings, faults))
        .min();
    let denial = trials
        .iter()
        .find_map(|(_, verdict)| Some(&faults.denials[verdict.denial?]));
    let status = worst.unwrap_or(CheckStatus::NotTested);
    Check {
        kind,
        name,
        status,
        detail: match (status, denial) {
            (CheckStatus::Denied, Some(denial)) => {
                Some(denial.gist.clone().unwrap_or(denial.summary.clone()))
            }
            (CheckStatus::Inconclusive, _) if findings.is_empty() => Some(doubt(trials)),
            _ => None,
        },
        findings,
        policies: denial
            .map(|denial| denial.policies.clone())
            .unwrap_or_default(),
        served_on: None,
        cells: cells.into_values().collect(),
    }
}

fn doubt(trials: &[Judged]) -> Text {
    let failed = trials
        .iter()
        .filter(|(_, verdict)| verdict.has_failed && verdict.denial.is_none());
    let nodes = sorted_set(failed.map(|(trial, _)| &trial.from));
    let unsent = trials
        .iter()
        .filter(|(trial, _)| trial.result == TrialResult::Unsent)
        .count();
    match nodes.is_empty() {
        true => text!("{unsent} of its {} not sent", count(trials.len(), "probe")),
        false => text!("it fails from {}, and no trace says why", list(nodes)),
    }
}

fn of_the_rules(api: &Api, faults: &Faults) -> Option<Check> {
    let comparison = api.facts.comparison.as_ref()?;
    let is_of_the_rules = |it: &Finding| {
        it.cause == &kube_proxy_not_syncing::CAUSE
            || it.cause.explains.contains(&&kube_proxy_not_syncing::CAUSE)
            || (it.cause == &service_rules_missing::CAUSE && it.subject == Subject::WholeNode)
    };
    let findings = Vec::from_iter(
        (0..faults.findings.len()).filter(|it| is_of_the_rules(&faults.findings[*it])),
    );
    let mut check = row(
        CheckKind::Rules,
        text!("Service rules"),
        &[],
        &findings,
        faults,
    );
    let unsettled = comparison
        .omissions
        .iter()
        .filter(|(_, why)| *why == Omission::Unsettled);
    let unsettled = Vec::from_iter(unsettled.map(|(node, _)| node));
    (check.status, check.detail) = match comparison.nodes {
        _ if !findings.is_empty() => return Some(check),
        _ if !unsettled.is_empty() => (
            CheckStatus::Inconclusive,
            Some(text!(
                "they differed from the API on {}, perhaps only for a moment",
                list(unsettled)
            )),
        ),
        0 => (
            CheckStatus::NotTested,
            Some(text!("no node has any that nettrace can read")),
        ),
        nodes => (
            CheckStatus::Healthy,
            Some(text!("they match the API on {}", count(nodes, "node"))),
        ),
    };
    Some(check)
}

/// A path works if anything got across it, even to a closed port, unless size is what fails.
fn of_a_path(node: &HostName, mut trials: Vec<Judged>, faults: &Faults) -> Option<Check> {
    let has_arrived = |(trial, verdict): &Judged| {
        trial.result.is_success()
            || verdict
                .findings
                .iter()
                .any(|it| faults.findings[*it].cause.rank == Rank::Socket)
    };
    let senders = BTreeSet::from_iter(
        trials
            .iter()
            .filter(|(it, _)| it.aim == Aim::Path)
            .map(|(it, _)| &it.from),
    );
    let crossed = BTreeSet::from_iter(
        trials
            .iter()
            .filter(|it| has_arrived(it))
            .map(|(it, _)| &it.from),
    );
    trials.retain(|(trial, _)| match crossed.contains(&trial.from) {
        true => trial.result.is_success() || trial.result == TrialResult::TooLarge,
        false => senders.contains(&trial.from),
    });
    (!trials.is_empty()).then(|| row(CheckKind::Path, text!("{node}"), &trials, &[], faults))
}

fn of_a_service(service: &SweptService, mut check: Check, api: &Api) -> Check {
    check.served_on.clone_from(&service.served_on);
    let spared = || list(service.spared.iter().map(|it| coverage::why_spared(*it)));
    let empty = api
        .empty(&service.name)
        .filter(|empty| empty.vacancy.is_ordinary());
    (check.status, check.detail) = match (check.status, empty) {
        (CheckStatus::Healthy | CheckStatus::NotTested, Some(empty)) => {
            let is_starting = matches!(empty.vacancy, Vacancy::Starting(_));
            let status = if is_starting {
                CheckStatus::Starting
            } else {
                CheckStatus::ScaledToZero
            };
            (status, Some(vacancy::word(empty).reason))
        }
        (CheckStatus::NotTested, _)
            if service.listening > 0 && service.spared.contains(&Spared::Udp) =>
        {
            (
                CheckStatus::NotTested,
                Some(text!(
                    "UDP is sent nothing; the port is open in {}",
                    count(service.listening, "pod")
                )),
            )
        }
        (CheckStatus::NotTested, _) if service.spared.is_empty() => (
            CheckStatus::NotTested,
            Some(text!(
                "its endpoints changed during the run, or none is ready where an agent runs"
            )),
        ),
        (CheckStatus::NotTested, _) => (CheckStatus::NotTested, Some(spared())),
        _ => return check,
    };
    check
}
