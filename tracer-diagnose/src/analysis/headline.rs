//! The status, and the one line that states it.

use tracer_model::node::Node;
use tracer_model::record::{Answer, Question, Response, Role, Subject};
use tracer_model::text::{count, list};

use crate::diagnose::{Case, Cause};
use crate::journey::Exchange;
use crate::report::{Report, Status};

fn status(report: &Report, has_evidence: bool) -> Status {
    match report.findings.first() {
        Some(first) if first.is_decisive() => Status::Broken,
        None if has_evidence => Status::Healthy,
        _ => Status::Inconclusive,
    }
}

fn subject(question: &Question) -> &str {
    match question.subject {
        Subject::Dns => "DNS",
        _ => question.target.as_deref().unwrap_or("The Service"),
    }
}

pub fn of_doctor(report: &mut Report) {
    report.status = status(report, true);
    report.headline = match report.findings.len() {
        0 => format!("Nothing is wrong with the settings of {}", report.node),
        faults => format!("{} has {}", report.node, count(faults, "fault")),
    };
}

pub fn of_watch(report: &mut Report, question: &Question, succeeded: u64, failed: u64) {
    report.status = status(report, succeeded > 0);
    let (subject, node, all) = (
        subject(question),
        &report.node,
        count(succeeded + failed, "exchange"),
    );
    report.headline = match report.status {
        Status::Healthy => format!("{subject} works on {node}: {all} seen, and none failed"),
        Status::Broken => format!("{subject} is failing on {node}: {failed} of {all}"),
        Status::Inconclusive if failed == 0 => {
            format!("{subject}: no complete exchange was seen on {node}")
        }
        Status::Inconclusive => {
            format!("{subject}: {failed} of {all} failed, and {node} alone cannot say why")
        }
    };
}

pub fn of_probes(report: &mut Report, question: &Question, exchanges: &[&Exchange], node: &Node) {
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
    let (sources, subject) = (list(&sources), subject(question));
    let sufferers = if sufferers.is_empty() {
        sources.clone()
    } else {
        list(&sufferers)
    };

    let name = question.target.as_deref().unwrap_or_default();
    let answers = || {
        mains
            .iter()
            .filter_map(|exchange| exchange.response.as_ref().and_then(Response::answer))
    };
    let resolved = answers().find(|answer| answer.resolves());
    let missed_the_cluster = question.subject == Subject::Dns
        && resolved.is_none()
        && format!("{name}.") == node.default_dns_name();
    report.status = status(report, !mains.is_empty() && !missed_the_cluster);
    let ended = report
        .findings
        .iter()
        .find(|one| one.cause == Cause::PodEnded);
    report.headline = match (report.status, question.subject, resolved) {
        (Status::Broken, _, _) if mains.is_empty() => {
            format!("{subject} is broken on {}", report.node)
        }
        (_, _, _) if mains.is_empty() => match ended.and_then(|finding| finding.place.pod.as_ref())
        {
            Some(pod) => format!("{subject} was not tested: {pod} ended during the run"),
            None => format!("{subject} was not tested"),
        },
        (Status::Healthy, Subject::Dns, Some(answer)) if answer.addresses.is_empty() => {
            format!("DNS works for {sources}: {name} resolves")
        }
        (Status::Healthy, Subject::Dns, Some(answer)) => format!(
            "DNS works for {sources}: {name} is {}",
            list(&answer.addresses)
        ),
        (Status::Healthy, Subject::Dns, None)
            if answers().all(|answer| answer.code == Answer::NO_SUCH_NAME) =>
        {
            format!("DNS works for {sources}, but the server says that {name} does not exist")
        }
        (Status::Healthy, Subject::Dns, None) => {
            format!("DNS works for {sources}, but {name} has no address")
        }
        (Status::Healthy, _, _) => {
            format!("The network path from {sources} to {subject} is healthy")
        }
        (Status::Broken, _, _) if report.findings[0].count == 0 => {
            format!("{subject} is broken on {}", report.node)
        }
        (Status::Broken, _, _) => format!("{subject} is broken for {sufferers}"),
        (Status::Inconclusive, _, _) if report.findings.is_empty() => {
            format!("No cluster DNS was found on {}", report.node)
        }
        (Status::Inconclusive, _, _) => format!(
            "{subject} is not proven to work for {sufferers}, and this node alone cannot say more"
        ),
    };
}

/// `first` is the own report of the first node that was judged.
pub fn of_join(report: &mut Report, question: &Question, first: &Report) {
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
    let has_evidence = unsure.is_empty() || (question.watch && !healthy.is_empty());
    let (status, subject) = (status(report, has_evidence), subject(question));
    let is_doctor = question.subject == Subject::Doctor;
    let share = |nodes: &[&String]| match (nodes.len(), report.nodes.len()) {
        (1, _) => nodes[0].clone(),
        (2, 2) => "both nodes".to_owned(),
        (some, all) if some == all => format!("all {all} nodes"),
        (some, all) => format!("{some} of {all} nodes"),
    };
    report.headline = match status {
        _ if report.nodes.len() == 1
            && status == first.status
            && status != Status::Inconclusive =>
        {
            first.headline.clone()
        }
        Status::Healthy if is_doctor => {
            format!("Nothing is wrong with the settings of {}", share(&healthy))
        }
        Status::Broken if is_doctor => format!("Something is wrong with {}", share(&broken)),
        Status::Healthy => format!("{subject} works on {}", share(&healthy)),
        Status::Broken => format!("{subject} is broken for clients on {}", share(&broken)),
        Status::Inconclusive => format!(
            "{subject} is not proven to work on {}, and these captures cannot say more",
            share(&unsure)
        ),
    };
    report.status = status;
}
