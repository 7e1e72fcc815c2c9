//! Weighs the probes of one run against each other.

use tracer_model::errno::describe_errno;
use tracer_model::net::Protocol;
use tracer_model::node::Node;
use tracer_model::record::{Answer, Question, Role, response_code_name};
use tracer_model::text::{HostName, Text, text};

use super::faults::{Findings, under};
use super::node::examine;
use super::{by_rank, first, look_ups, set_aside};
use crate::evidence::{Case, LookUpCase, ProbeRun, SLOW, flows};
use crate::finding::{Finding, Trait};
use crate::journey::Exchange;

/// One probe lost out of sight, among this many that were not, is the Internet's ordinary noise.
pub const TRIES_FOR_A_LONE_LOSS: usize = 48;

pub struct Conclusion {
    pub findings: Vec<Finding>,
    pub notes: Vec<Text>,
    /// The pods whose probes do not count, because they ended or are isolated.
    pub set_aside: Vec<HostName>,
}

pub fn conclude(
    question: &Question,
    exchanges: &[Exchange],
    look_ups: &[LookUpCase],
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
    let of_look_ups: Vec<_> = (look_ups.iter())
        .filter_map(|one| {
            Some((
                &one.record.source,
                look_ups::weigh(one, &mut explained, &mut notes)?,
            ))
        })
        .collect();
    explained.retain(|(case, finding)| {
        let excuse = falls_back_at_once(case).or_else(|| lone_loss(question, case, finding));
        notes.extend(excuse.clone());
        excuse.is_none()
    });
    let mut set_aside = Vec::new();
    for one in set_aside::sources(&explained, &cases) {
        notes.extend(one.note);
        one.finding.map(|finding| findings.add(finding));
        set_aside.push(one.source);
    }
    for (source, finding) in of_look_ups {
        if !set_aside.contains(source) {
            findings.add(finding);
        }
    }
    for (case, finding) in explained {
        if set_aside.contains(&case.client_name()) {
        } else if let Some(note) =
            harmless(case).or_else(|| look_ups.is_empty().then(|| searched_past(case))?)
        {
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

/// One of a name's addresses is refused at once, and every client goes on to the other family's.
pub fn falls_back_at_once(case: &Case) -> Option<Text> {
    let exchange = case.exchange;
    let has_connected = |other: &Exchange| {
        (other.origin, other.protocol, other.server.port())
            == (exchange.origin, Protocol::Tcp, exchange.server.port())
            && other.server.is_ipv4() != exchange.server.is_ipv4()
            && case.of(other).is_a_handshake()
            && case.succeeded(other)
    };
    // A dual-stack Service promises both, and some of its clients have only the one.
    let is_a_service = case
        .node
        .service_ports_at(exchange.server.ip())
        .next()
        .is_some();
    let errno = (case.errno()).filter(|_| {
        case.is_a_handshake() && !is_a_service && exchange.role() == Some(Role::Main)
    })?;
    let is_prompt = exchange.ended_ns.saturating_sub(exchange.started_ns) < SLOW.as_nanos() as u64;
    (is_prompt && case.with_role(Role::Main).any(has_connected)).then(|| {
        text!(
            "{} fails at once ({}), and clients go on to the name's other address.",
            exchange.server,
            describe_errno(errno)
        )
    })
}

/// With `--count`, a rare loss is the very thing that is looked for.
fn lone_loss(question: &Question, case: &Case, finding: &Finding) -> Option<Text> {
    let exchange =
        Some(case.exchange).filter(|it| it.is_a_repeat() && !case.fate.outcome.is_final())?;
    let is_alike = |other: &&Exchange| {
        other.is_a_repeat() && (other.origin, other.server) == (exchange.origin, exchange.server)
    };
    let (passed, lost): (Vec<_>, Vec<_>) =
        (case.others.iter().filter(is_alike)).partition(|it| case.succeeded(it));
    let is_lone = lost.len() == 1 && passed.len() >= TRIES_FOR_A_LONE_LOSS;
    (is_lone && question.effort().repeat.is_none()).then(|| {
        text!(
            "One probe in {} was lost. {} `--count 1000` shows whether that recurs.",
            passed.len() + 1,
            finding.summary
        )
    })
}

/// A direct probe's failure, where no client goes that way.
fn harmless(case: &Case) -> Option<Text> {
    let exchange = case.exchange;
    let peers = || {
        case.with_role(Role::Main)
            .filter(|main| (main.origin, main.protocol) == (exchange.origin, exchange.protocol))
    };
    let is_served = |main: &Exchange| {
        let main = case.of(main);
        (main.exchange.backend() == exchange.server || main.is_to_a_cache())
            && main.diagnose().is_none()
    };
    // A server that answers amiss does so to the cache as well.
    let is_harmless = exchange.role() == Some(Role::Endpoint)
        && peers().any(|main| {
            is_served(main) && (main.is_translated() || !case.fate.outcome.is_success())
        });
    is_harmless.then(|| {
        text!(
            "{} works through the Service, though not when asked directly.",
            exchange.server
        )
    })
}

/// For a capture of format 1, which does not say what its pod's resolver would do.
fn searched_past(case: &Case) -> Option<Text> {
    let exchange = Some(case.exchange).filter(|it| it.role() == Some(Role::Main))?;
    let mut peers = (case.with_role(Role::Main)).filter(|main| main.origin == exchange.origin);
    let code = exchange
        .response_code()
        .filter(|code| Answer::is_server_error(*code) && exchange.protocol == Protocol::Udp)?;
    let (name, _) = exchange.question()?;
    let resolves_later = |main: &Exchange| {
        main.question().is_some_and(|(other, _)| other != name)
            && main.answer().is_some_and(Answer::resolves)
    };
    peers.any(resolves_later).then(|| {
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
