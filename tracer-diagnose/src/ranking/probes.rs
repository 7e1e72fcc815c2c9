//! Weighs the probes of one run against each other.

use tracer_model::net::Protocol;
use tracer_model::node::Node;
use tracer_model::record::{Answer, Question, Role, response_code_name};
use tracer_model::text::{HostName, Text, text};

use super::faults::{Findings, under};
use super::node::examine;
use super::{by_rank, first, set_aside};
use crate::evidence::{Case, ProbeRun, flows};
use crate::finding::{Finding, Trait};
use crate::journey::Exchange;

pub struct Conclusion {
    pub findings: Vec<Finding>,
    pub notes: Vec<Text>,
    /// The pods whose probes do not count, because they ended or are isolated.
    pub set_aside: Vec<HostName>,
}

pub fn conclude(
    question: &Question,
    exchanges: &[Exchange],
    node: &Node,
    baseline: &Node,
) -> Conclusion {
    let cases: Vec<_> = exchanges
        .iter()
        .map(|exchange| Case::new(exchange, node, baseline, exchanges))
        .collect();
    let (mut findings, mut notes) = (Findings::default(), Vec::new());
    let mut explained: Vec<_> = cases
        .iter()
        .filter_map(|case| Some((case, explain(case)?)))
        .collect();
    explained.sort_by_key(|(case, _)| case.exchange.role() != Some(Role::Main));
    explained.retain(|(case, _)| {
        let is_removed = case.was_to_a_removed_endpoint();
        let endpoint = case.exchange.server;
        notes.extend(is_removed.then(|| text!("{endpoint} left its Service during the run.")));
        !is_removed
    });
    let mut set_aside = Vec::new();
    for one in set_aside::sources(&explained, &cases) {
        notes.extend(one.note);
        one.finding.map(|finding| findings.add(finding));
        set_aside.push(one.source);
    }
    for (case, finding) in explained {
        if set_aside.contains(&case.client_name()) {
        } else if let Some(note) = harmless(case) {
            notes.push(note);
        } else if !is_repetition(case) {
            findings.add(finding);
        }
    }

    let services = mains(exchanges).map(|probe| probe.server.ip()).collect();
    let run = ProbeRun {
        exchanges,
        services,
        baseline,
        node,
    };
    for finding in by_rank().filter_map(|cause| cause.checks.run?(&run)) {
        findings.add(finding);
    }
    notes.extend(flows::notes(baseline, &run.services, exchanges));
    let mut findings = findings.ranked();
    // With no pod to probe from, the reason why none can start is the answer.
    let has_no_pod = mains(exchanges).all(|probe| probe.origin == Some(node.host.id));
    for finding in examine(node) {
        let was_judged = finding.cause.checks.run.is_some()
            || findings.iter().any(|known| known.cause == finding.cause);
        if was_judged {
        } else if question.is_about_dns() && has_no_pod && finding.cause.is(Trait::StopsPods) {
            findings = under(finding, findings);
        } else if findings.is_empty() {
            let summary = finding.summary;
            notes.push(text!(
                "{summary} It did not affect these probes; see `nettrace doctor`."
            ));
        }
    }
    Conclusion {
        findings,
        notes,
        set_aside,
    }
}

fn mains(exchanges: &[Exchange]) -> impl Iterator<Item = &Exchange> {
    exchanges
        .iter()
        .filter(|exchange| exchange.role() == Some(Role::Main))
}

/// Other probes, and the DNS server's own queries, count only as evidence for these.
fn explain(case: &Case) -> Option<Finding> {
    match case.exchange.role()? {
        Role::Main | Role::Endpoint => case.diagnose(),
        role => first(|checks| checks.control.filter(|(own, _)| *own == role)?.1(case)),
    }
}

/// A failure that no real client would suffer from.
fn harmless(case: &Case) -> Option<Text> {
    let exchange = case.exchange;
    let peers = || {
        case.with_role(Role::Main)
            .filter(|main| (main.origin, main.protocol) == (exchange.origin, exchange.protocol))
    };
    if exchange.role() == Some(Role::Endpoint) {
        let is_served = |main: &Exchange| {
            main.backend() == exchange.server && case.of(main).diagnose().is_none()
        };
        let note = text!(
            "{} works through the Service, though not when asked directly.",
            exchange.server
        );
        return peers().any(is_served).then_some(note);
    }
    let code = exchange
        .response_code()
        .filter(|code| Answer::is_server_error(*code) && exchange.protocol == Protocol::Udp)?;
    let (name, _) = exchange.question()?;
    let resolves_later = |main: &Exchange| {
        main.question().is_some_and(|(other, _)| other != name)
            && main.answer().is_some_and(Answer::resolves)
    };
    peers().any(resolves_later).then(|| {
        text!(
            "The search list led to {name}, which got {}. musl gives up there, as can glibc.",
            response_code_name(code)
        )
    })
}

/// A direct probe that only repeats the failure of one through the Service.
fn is_repetition(case: &Case) -> bool {
    let is_same_backend = |main: &Exchange| {
        main.origin == case.exchange.origin && main.backend() == case.exchange.server
    };
    let is_explained = |main: &Exchange| {
        case.of(main)
            .diagnose()
            .is_some_and(|finding| finding.is_decisive())
    };
    case.exchange.role() == Some(Role::Endpoint)
        && case
            .with_role(Role::Main)
            .any(|main| is_same_backend(main) && is_explained(main))
}
