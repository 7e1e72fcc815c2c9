//! Joins the captures, and adds what only the client knows: who is missing, and what the API says.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use tracer_diagnose::analysis::join;
use tracer_diagnose::diagnose::{Cause, Finding, resolv_conf_missing_on};
use tracer_diagnose::report::{NodeReport, Report, Status};
use tracer_model::record::Visibility;
use tracer_model::text::{count, list};

use super::campaign::Outcomes;
use super::inquiry::Harvest;
use super::local_policy;
use super::plan::{Mode, Plan};
use crate::fleet::absence::Absence;
use crate::fleet::protocol::Origin;

const EXEC_IS_TUNNELLED: &str = "Exec goes from the API server to each kubelet, and some clusters \
    (GKE, AKS) tunnel it through pods, which a broken pod network stops.";
const EXEC_NEEDS_WEBSOCKETS: &str = "Each proxy or gateway before the API server has to pass \
    WebSockets to pods/exec; kubectl may work where one does not, as it can also speak SPDY. Allow \
    them there, or use a kubeconfig that goes to the API server directly.";
const WITHOUT_EXEC: &str = "Without exec, use SSH: keep `sudo nettrace dns --watch --deep --write \
    server.capture` running on the backend's node from 10 s before until 10 s after `sudo nettrace \
    dns --write client.capture` on the client's (or `service TARGET` on both). Copy both here and \
    run `nettrace replay client.capture server.capture`.";
const MATCH_VERSIONS: &str = "Client and agents must be one version: use the agents' version here, \
    or `nettrace fleet install --image` this one. It says nothing about the cluster's network.";
const MAX_REASONS: usize = 3;

/// A run in which no node had a say could not run, and is not a verdict.
pub fn require_an_answer(answers: &Outcomes, namespace: &str) -> Result<()> {
    let is_telling = |outcome: &_| matches!(outcome, Ok(_) | Err(Absence::ResolvConfMissing(_)));
    if answers.values().any(is_telling) {
        return Ok(());
    }
    let absent = absences(answers);
    let refusal = absent.iter().find_map(|(_, absence)| match absence {
        Absence::Forbidden(why) => Some(why),
        _ => None,
    });
    if let Some(why) = refusal {
        bail!(
            "you may not exec into the agents: that takes `get` and `create` on pods/exec in \
             namespace {namespace}, and equals root on the nodes. The API server says: {why}"
        );
    }
    let mut nodes_by_reason = BTreeMap::<_, Vec<_>>::new();
    for (node, absence) in &absent {
        let nodes = nodes_by_reason.entry(absence.to_string()).or_default();
        nodes.push(node);
    }
    let reasons = nodes_by_reason.iter().take(MAX_REASONS);
    let reasons = reasons.map(|(why, nodes)| format!("{}: {why}.", list(nodes)));
    let more = nodes_by_reason.len().checked_sub(MAX_REASONS);
    let more = more.filter(|more| *more > 0);
    let more = more.map(|more| format!("And {}.", count(more, "more reason")));
    let sentences: Vec<_> = reasons.chain(more).chain(advice(&absent)).collect();
    bail!("no node reported. {}", sentences.join(" "))
}

pub fn report(plan: &Plan, mut harvest: Harvest) -> Result<Report> {
    let all = harvest.answers.values_mut();
    let all = all.chain(harvest.witnesses.values_mut()).flatten();
    let captures = all.flat_map(|testimony| &mut testimony.captures);
    let paths: Vec<PathBuf> = captures.map(|capture| capture.keep()).collect();
    let mut report = match harvest.answers.values().any(Result::is_ok) {
        true => join(&paths)?,
        false => Report::new(&list(harvest.answers.keys()), Visibility::default(), 0),
    };
    report.endpoints.clone_from(&plan.destination.endpoints);
    explain_vacancy(&mut report, plan);
    if let Some(policy) = &plan.destination.local_policy {
        local_policy::correct(&mut report, policy);
    }
    let mut notes = plan.notes.clone();
    for (node, absence) in absences(&harvest.witnesses) {
        if !matches!(harvest.answers.get(node), Some(Err(_))) {
            let cost = "so packets are not followed into it";
            notes.push(format!("{node} was not watching, {cost}: {absence}."));
        }
    }
    let answered = harvest.answers.iter();
    let full = answered.filter(|(_, outcome)| outcome.as_ref().is_ok_and(|one| one.is_full));
    notes.extend(full.map(|(node, _)| format!("{node} stopped early, its capture being full.")));
    if let Mode::Watch(_, Origin::Pod(pod), ..) = &plan.mode
        && plan.involved().count() > 1
    {
        notes.push(format!(
            "On the backends' nodes every client's traffic was judged, and not only {pod}'s."
        ));
    }
    report.notes.splice(..0, notes);
    add_absent(&mut report, &harvest.answers);
    Ok(report)
}

/// The nodes see only that a Service is empty. The API knows why.
fn explain_vacancy(report: &mut Report, plan: &Plan) {
    let (Some(service), why @ [_, ..]) = (&plan.destination.service, &plan.destination.vacancy[..])
    else {
        return;
    };
    let mut findings = report.findings.iter_mut();
    match findings.find(|finding| finding.cause == Cause::NoEndpoints) {
        Some(finding) => drop(finding.evidence.splice(..0, why.iter().cloned())),
        None => report.notes.push(format!(
            "The API lists no ready endpoint for {service}. {}",
            why.join(" ")
        )),
    }
}

/// With a node unheard, the cluster is never called healthy.
pub fn add_absent(report: &mut Report, answers: &Outcomes) {
    let (absent, present) = (absences(answers), report.nodes.len());
    if absent.is_empty() {
        return;
    }
    let mut unstartable = BTreeMap::<_, Vec<_>>::new();
    for &(node, absence) in &absent {
        let mut row = NodeReport {
            name: node.clone(),
            absence: Some(absence.to_string()),
            ..NodeReport::default()
        };
        if let Absence::ResolvConfMissing(path) = absence {
            (row.status, row.causes) = (Status::Broken, vec![Cause::ResolvConfMissing]);
            unstartable.entry(path).or_default().push(node.clone());
        }
        report.nodes.push(row);
    }
    report.nodes.sort_by(|one, other| one.name.cmp(&other.name));
    report.notes.splice(..0, advice(&absent));

    let so_far = report
        .headline
        .replace(&format!("all {present} nodes"), &count(present, "node"));
    report.headline = format!(
        "{so_far}; {} did not report",
        count(absent.len(), "other node")
    );
    if report.status == Status::Healthy {
        report.status = Status::Inconclusive;
    }
    if !unstartable.is_empty() && report.status != Status::Broken {
        let nodes = list(unstartable.values().flatten());
        (report.status, report.headline) = (Status::Broken, format!("No pod can start on {nodes}"));
    }
    for (path, nodes) in unstartable {
        let event = format!("An Event on the agent's pod says that kubelet cannot open {path}.");
        let finding = resolv_conf_missing_on(&nodes[0], path, event);
        let finding = Finding {
            clients_on: nodes,
            ..finding
        };
        let place = report.findings.partition_point(Finding::is_decisive);
        report.findings.insert(place, finding);
    }
}

fn absences(outcomes: &Outcomes) -> Vec<(&String, &Absence)> {
    let all = outcomes.iter();
    all.filter_map(|(node, outcome)| Some((node, outcome.as_ref().err()?)))
        .collect()
}

fn advice(absent: &[(&String, &Absence)]) -> Vec<String> {
    let any = |is_it: fn(&Absence) -> bool| absent.iter().any(|(_, absence)| is_it(absence));
    let versions = any(|one| matches!(one, Absence::OtherVersion(_))).then_some(MATCH_VERSIONS);
    let obstacle = match any(|one| matches!(one, Absence::NoWebSocket(_))) {
        true => EXEC_NEEDS_WEBSOCKETS,
        false => EXEC_IS_TUNNELLED,
    };
    let route = any(Absence::is_of_exec).then(|| format!("{obstacle} {WITHOUT_EXEC}"));
    versions
        .map(str::to_owned)
        .into_iter()
        .chain(route)
        .collect()
}
