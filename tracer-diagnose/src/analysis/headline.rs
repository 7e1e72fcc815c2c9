//! The status, and the one line that states it.

use tracer_model::node::Node;
use tracer_model::record::{Answer, Question, Response, Role, Topic};
use tracer_model::text::{HostName, Text, count, list, sorted_set, text};

use crate::causes::{dns_name_unknown, dns_slow, pod_ended};
use crate::evidence::{Case, LookUpCase};
use crate::finding::{Finding, Trait};
use crate::journey::Exchange;
use crate::report::{Report, Status, StepStatus};

fn status(report: &Report, has_evidence: bool) -> Status {
    match report.findings.first() {
        Some(first) if first.is_decisive() => Status::Broken,
        None if has_evidence => Status::Healthy,
        _ => Status::Inconclusive,
    }
}

pub fn of_doctor(report: &mut Report) {
    report.status = status(report, true);
    report.headline = match report.findings.len() {
        0 => text!("Nothing is wrong with the settings of {}", report.node),
        faults => text!("{} has {}", report.node, count(faults, "fault")),
    };
}

pub fn of_watch(report: &mut Report, question: &Question, succeeded: u64, failed: u64) {
    report.status = status(report, succeeded > 0 && !report.is_partial);
    let (subject, node, all) = (
        &question.topic,
        &report.node,
        count(succeeded + failed, "exchange"),
    );
    report.headline = match report.status {
        Status::Healthy => text!("{subject} works on {node}: {all} seen, and none failed"),
        Status::Broken if report.findings[0].cause == &dns_name_unknown::CAUSE => {
            text!("The name is unknown on {node}, though DNS works")
        }
        Status::Broken if failed == 0 => text!("{subject} is broken on {node}"),
        // One that fails once it is under way has been counted as working, or was never counted.
        Status::Broken if question.is_about_all_traffic() => text!(
            "{subject} is failing on {node}: {}, and {} seen to open",
            count(failed, "failure"),
            count(
                report
                    .destinations
                    .iter()
                    .map(|it| it.attempts)
                    .sum::<u64>(),
                "exchange"
            )
        ),
        Status::Broken => text!("{subject} is failing on {node}: {failed} of {all}"),
        Status::Inconclusive if failed == 0 && report.is_partial => {
            text!(
                "{subject}: none of {all} failed on {node}, but there were more than could be followed"
            )
        }
        Status::Inconclusive if failed == 0 => {
            text!("{subject}: no complete exchange was seen on {node}")
        }
        Status::Inconclusive => {
            text!("{subject}: {failed} of {all} failed, and {node} alone cannot say why")
        }
    };
}

pub fn of_probes(
    report: &mut Report,
    question: &Question,
    exchanges: &[&Exchange],
    look_ups: &[&LookUpCase],
    node: &Node,
) {
    let mains: Vec<_> = exchanges
        .iter()
        .filter(|exchange| exchange.role() == Some(Role::Main))
        .collect();
    let mut sources: Vec<_> = mains
        .iter()
        .map(|exchange| exchange.source_name(node))
        .collect();
    sources.dedup();
    let failing = mains
        .iter()
        .filter(|exchange| !Case::new(exchange, node, node, &[]).is_served());
    let mut sufferers: Vec<_> = failing.map(|exchange| exchange.source_name(node)).collect();
    sufferers.dedup();
    // A query that fails need not hurt its look-up, so there the findings say who was hurt.
    if !look_ups.is_empty() {
        let shown = report
            .findings
            .iter()
            .filter_map(|one| report.exchanges.get(one.exchange?));
        let hurt = sorted_set(shown.map(|exchange| &exchange.source));
        sufferers = sources
            .iter()
            .filter(|source| hurt.contains(source))
            .cloned()
            .collect();
    }
    if sources.is_empty() {
        sources.extend(
            look_ups
                .iter()
                .filter(|one| one.works())
                .map(|one| one.record.source.clone()),
        );
    }
    let (sources, subject) = (list(&sources), &question.topic);
    let sufferers = if sufferers.is_empty() {
        sources.clone()
    } else {
        list(&sufferers)
    };

    let name = match &question.topic {
        Topic::Dns { name: Some(name) } => name.bare(),
        _ => node.default_dns_name().bare(),
    };
    let answers = || {
        mains
            .iter()
            .filter_map(|exchange| exchange.response.as_ref().and_then(Response::answer))
    };
    let resolved = answers().find(|answer| answer.resolves());
    let missed_the_cluster =
        question.is_about_dns() && resolved.is_none() && name == node.default_dns_name().bare();
    let is_by_hosts = question.is_about_dns() && look_ups.iter().any(|one| one.works());
    let is_whole = look_ups.iter().all(|one| one.works())
        && report
            .steps
            .iter()
            .all(|step| step.status == StepStatus::Ok);
    report.status = status(
        report,
        (!mains.is_empty() || is_by_hosts) && is_whole && !missed_the_cluster,
    );
    if let Some(headline) = by_steps(report, question, look_ups, (&sources, &sufferers))
        .filter(|_| !missed_the_cluster || report.status != Status::Inconclusive)
    {
        report.headline = headline;
        return;
    }
    let ended = report
        .findings
        .iter()
        .find(|one| one.cause == &pod_ended::CAUSE);
    report.headline = match (report.status, question.is_about_dns(), resolved) {
        (Status::Broken, _, _) if mains.is_empty() => {
            text!("{subject} is broken on {}", report.node)
        }
        (_, _, _) if mains.is_empty() => match ended.and_then(|finding| finding.place.pod.as_ref())
        {
            Some(pod) => text!("{subject} was not tested: {pod} ended during the run"),
            None => text!("{subject} was not tested"),
        },
        (Status::Healthy, true, Some(answer)) if answer.addresses.is_empty() => {
            text!("DNS works for {sources}: {name} resolves")
        }
        (Status::Healthy, true, Some(answer)) => text!(
            "DNS works for {sources}: {name} is {}",
            list(&answer.addresses)
        ),
        (Status::Healthy, true, None)
            if answers().all(|answer| answer.code == Answer::NO_SUCH_NAME) =>
        {
            text!("DNS works for {sources}, but the server says that {name} does not exist")
        }
        (Status::Healthy, true, None) => {
            text!("DNS works for {sources}, but {name} has no address")
        }
        (Status::Healthy, _, _) => {
            text!("The network path from {sources} to {subject} is healthy")
        }
        (Status::Broken, _, _) if report.findings[0].count == 0 => {
            text!("{subject} is broken on {}", report.node)
        }
        (Status::Broken, _, _) => text!("{subject} is broken for {sufferers}"),
        (Status::Inconclusive, _, _) if report.findings.is_empty() => {
            text!("No cluster DNS was found on {}", report.node)
        }
        (Status::Inconclusive, _, _) => text!(
            "{subject} is not proven to work for {sufferers}, and this node alone cannot say more"
        ),
    };
}

/// For a run that asked as an application does. `None` leaves it to the plainer wording.
fn by_steps(
    report: &Report,
    question: &Question,
    look_ups: &[&LookUpCase],
    (sources, sufferers): (&Text, &Text),
) -> Option<Text> {
    let subject = &question.topic;
    let first = report.findings.first();
    if let (Some(look_up), Some(finding)) = (look_ups.first(), first) {
        let name = look_up.record.name.bare();
        if finding.cause == &dns_name_unknown::CAUSE {
            return Some(text!("{name} is unknown to {sufferers}, though DNS works"));
        }
        if finding.cause == &dns_slow::CAUSE {
            return Some(text!("DNS is slow for {sufferers}"));
        }
    }
    let stopped = report
        .steps
        .iter()
        .find(|step| step.status != StepStatus::Ok);
    Some(match (report.status, question.dialled(), stopped) {
        (Status::Healthy, Some(dialled), _) if dialled.page.is_some() => {
            text!("{subject} works for {sources}")
        }
        (Status::Healthy, None, _) if question.is_about_dns() => {
            let look_up = look_ups.first()?;
            text!(
                "DNS works for {sources}: {} is {}",
                look_up.record.name.bare(),
                list(look_up.addresses())
            )
        }
        (Status::Broken, Some(_), Some(step)) => {
            text!("{subject} fails for {sufferers} at the {} step", step.name)
        }
        (Status::Inconclusive, _, Some(step)) if first.is_none() => {
            text!(
                "{subject} was not tested in full for {sources}: it stopped at the {} step",
                step.name
            )
        }
        (Status::Inconclusive, Some(_), Some(step)) => {
            text!(
                "{subject} is not proven to work for {sufferers}: the {} step is in doubt",
                step.name
            )
        }
        _ => return None,
    })
}

/// `first` is the own report of the first node that was judged. With `is_whole`, none is absent.
pub fn of_join(report: &mut Report, question: &Question, first: &Report, is_whole: bool) {
    let named = |status| {
        let rows = report.nodes.iter().filter(move |row| row.status == status);
        rows.map(|row| &row.name).collect::<Vec<_>>()
    };
    let (healthy, broken, unsure) = (
        named(Status::Healthy),
        named(Status::Broken),
        named(Status::Inconclusive),
    );
    // A node that a watch saw no traffic on says nothing against the others.
    let has_evidence =
        unsure.is_empty() || (question.is_a_watch() && !healthy.is_empty() && !report.is_partial);
    let (status, subject) = (status(report, has_evidence), &question.topic);
    let is_doctor = question.is_about_the_node();
    let share = |nodes: &[&HostName]| match (nodes.len(), report.nodes.len()) {
        (1, _) => text!("{}", nodes[0]),
        (2, 2) => text!("both nodes"),
        (some, all) if some == all => text!("{}{all} nodes", is_whole.then_some("all ")),
        (some, all) => text!("{some} of {all} nodes"),
    };
    report.headline = match status {
        _ if report.nodes.len() == 1
            && status == first.status
            && status != Status::Inconclusive =>
        {
            first.headline.clone()
        }
        Status::Healthy if is_doctor => {
            text!("Nothing is wrong with the settings of {}", share(&healthy))
        }
        Status::Broken if is_doctor => text!("Something is wrong with {}", share(&broken)),
        Status::Healthy => text!("{subject} works on {}", share(&healthy)),
        Status::Broken if report.findings[0].cause == &dns_name_unknown::CAUSE => {
            text!(
                "The name is unknown to clients on {}, though DNS works",
                share(&broken)
            )
        }
        Status::Broken => match report
            .failing_step()
            .filter(|_| question.dialled().is_some())
        {
            Some(step) => text!(
                "{subject} fails for clients on {} at the {} step",
                share(&broken),
                step.name
            ),
            None => text!("{subject} is broken for clients on {}", share(&broken)),
        },
        Status::Inconclusive => text!(
            "{subject} is not proven to work on {}, and these captures cannot say more",
            share(&unsure)
        ),
    };
    report.status = status;
}

/// `findings` are those that explain an absence.
pub fn with_absent_nodes(report: &mut Report, absent: usize, findings: &[Finding]) {
    let stopped = findings.iter().filter(|one| one.cause.is(Trait::StopsPods));
    let stopped: Vec<_> = stopped.flat_map(|one| &one.clients_on).collect();
    if !stopped.is_empty() && report.status != Status::Broken {
        (report.status, report.headline) = (
            Status::Broken,
            text!("No pod can start on {}", list(stopped)),
        );
        return;
    }
    report.headline = text!(
        "{}; {} did not report",
        report.headline,
        count(absent, "other node")
    );
    if report.status == Status::Healthy {
        report.status = Status::Inconclusive;
    }
}

/// What a later release recorded may be the very thing that failed.
pub fn with_unknown_records(report: &mut Report, records: u64) {
    let records = count(records, "record");
    let note =
        text!("Left out: {records} that only a later nettrace can read. Upgrade to see them.");
    report.notes.push(note.into());
    if report.status == Status::Healthy {
        report.status = Status::Inconclusive;
        report.headline =
            text!("Nothing failed in the part of this capture that this nettrace can read");
    }
}
