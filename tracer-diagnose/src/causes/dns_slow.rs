//! Answers come, and take too long.

use std::time::Duration;

use tracer_model::net::{Direction, Protocol};
use tracer_model::record::Role;
use tracer_model::text::{Text, count, span, text};

use crate::evidence::{Case, History, LookUpCase, ProbeRun, Run, SLOW};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait, advice};
use crate::journey::Exchange;

pub static CAUSE: Cause = Cause {
    id: "dns-slow",
    manual: Manual {
        section: Section::Dns,
        symptom: "Names resolve, but requests are slow to start or run into their own time-outs.",
        evidence: "The pod's resolver would take a second or more, on a second try too; or two \
            answers did, one after the other. The finding says where the time went: the network, \
            the server, its upstream, the search list, or a first nameserver that is dead.",
        fix: "That depends on where the time went. A final dot, or a lower ndots, shortens the search.",
    },
    rank: Rank::LastSighting,
    traits: &[Trait::Symptom],
    explains: &[],
    checks: Checks {
        look_up: Some(look_up),
        run: Some(run),
        history: Some(history),
        ..Checks::NONE
    },
};

fn look_up(case: &LookUpCase, failures: &[Finding]) -> Option<Finding> {
    let run = case.slow_run().filter(|_| case.always_resolves())?;
    let whole = text!(
        "Looking up {} takes {} for {}",
        case.record.name.bare(),
        span(run.attempt.took),
        case.record.source
    );
    if case
        .queries_of(run)
        .any(|query| query.answer().is_none() && query.protocol == Protocol::Udp)
    {
        return dead_first_nameserver(case, run, failures.first()?, whole);
    }
    let slowest = case
        .queries_of(run)
        .max_by_key(|query| query.took(case.node))?;
    let (slowest, took) = (case.case(slowest), slowest.took(case.node)?);
    let names = run.misses() + 1;
    let search = (names > 1).then(|| {
        text!(
            "The search list makes it try {}, one after the other.",
            count(names, "name")
        )
    });
    if took >= SLOW || names == 1 {
        let finding = of_one_answer(&slowest, took, text!("{whole}."));
        return Some(finding.evidence(search));
    }
    let summary = text!("{whole}, because the search list makes it try {names} names.");
    Some(of_one_answer(&slowest, took, summary).fix(
        "End the name with a dot, or lower ndots in the pod's dnsConfig, so that it is tried first.",
    ))
}

/// A nameserver that fails for a reason of its own has that as its cause.
fn dead_first_nameserver(
    case: &LookUpCase,
    run: &Run,
    failure: &Finding,
    whole: Text,
) -> Option<Finding> {
    let (first, failed) = (
        *run.settings.nameservers.first()?,
        case.exchanges.get(failure.exchange?)?,
    );
    let is_to_it = |query: &&Exchange| query.server.ip() == first && query.is_dns();
    let has_answered = case
        .exchanges
        .iter()
        .filter(is_to_it)
        .any(|it| it.answer().is_some());
    let is_nobody_there = failure.cause.rank == Rank::Client
        || failure
            .cause
            .is_any(&[Trait::NobodyThere, Trait::Unexplained]);
    let is_the_clusters = case.node.dns_service().contains(&first);
    if run.settings.rotate
        || failed.server.ip() != first
        || has_answered
        || !is_nobody_there
        || is_the_clusters
    {
        return None;
    }
    let summary = text!("{whole}, because its first nameserver, {first}, does not answer.");
    let next = text!(
        "{} waits {} for it on each name, and then {} answers.",
        run.resolver,
        span(run.settings.timeout),
        case.deciding(run)?.server.ip()
    );
    let failed = case.case(failed);
    let finding = (failed.finding(&CAUSE, summary))
        .likely_unless(case.record.resolver.is_some() && !failed.exchange.packets.is_empty())
        .about(Subject::Address(first))
        .evidence([next, failure.summary.clone()]);
    Some(finding.fix(text!(
        "Bring {first} back, or take it out of the pod's dnsConfig or of kubelet's clusterDNS and \
         recreate the pod."
    )))
}

/// Only some answers are slow, such as one replica's.
fn run(run: &ProbeRun) -> Option<Finding> {
    let queries = run
        .exchanges
        .iter()
        .filter(|one| one.role() == Some(Role::Main) && one.answer().is_some());
    let slow = queries
        .clone()
        .filter_map(|query| Some((query, query.took(run.node).filter(|it| *it >= SLOW)?)));
    let slow: Vec<_> = slow.collect();
    // A machine that stalls once holds up every answer that is under way.
    let (again, took) = slow.iter().find(|(later, _)| {
        later.is_a_repeat()
            && slow.iter().any(|(earlier, _)| {
                earlier.ended_ns <= later.started_ns && !std::ptr::eq(*earlier, *later)
            })
    })?;
    let summary = text!(
        "{} of {} DNS answers took a second or more.",
        slow.len(),
        queries.count()
    );
    Some(of_one_answer(
        &Case::new(again, run.node, run.baseline, run.exchanges),
        *took,
        summary,
    ))
}

fn history(case: &Case, history: &History) -> Option<Finding> {
    let exchange = Some(case.exchange).filter(|it| it.protocol == Protocol::Udp)?;
    let took = exchange
        .took(case.node)
        .filter(|took| *took >= SLOW && case.is_served())?;
    let summary = text!(
        "Answers from {} take a second or more.",
        case.describe(exchange.backend())
    );
    history
        .was_slow_before(exchange)
        .then(|| of_one_answer(case, took, summary))
}

fn of_one_answer(case: &Case, took: Duration, summary: Text) -> Finding {
    let (node, exchange) = (case.node, case.exchange);
    let (server, pod) = (
        case.describe(exchange.backend()),
        node.pod_at(exchange.backend().ip()),
    );
    let is_most = |part: &Duration| *part * 2 >= took;
    let upstream = (case.upstream_queries())
        .find_map(|query| Some((query.server, query.took(node).filter(is_most)?)));
    let round_trip = (case.with_role(Role::RoundTrip)).find_map(|probe| {
        probe
            .took(node)
            .filter(|_| probe.server == exchange.backend())
    });
    let look_at_the_server = text!(
        "The network is not at fault. See whether the server is short of CPU or waits for its own \
         resolver. Next: {}",
        advice::dns_logs(pod)
    );
    let look_at_the_path =
        text!("Look for a congested link, a queue or a shaping rule on the way to {server}.");
    let (place, fix) = match (upstream, in_the_server(case), round_trip) {
        (Some((resolver, part)), ..) => (
            text!(
                "{} of that went on the server's own query to {resolver}.",
                span(part)
            ),
            text!(
                "Check {} and the way to it, or give the DNS server another resolver.",
                resolver.ip()
            ),
        ),
        (None, Some(part), _) if is_most(&part) => (
            text!("{} of that was spent in the server.", span(part)),
            look_at_the_server,
        ),
        (None, Some(part), _) => (
            text!(
                "The server took only {}, and the rest was spent in the network.",
                span(part)
            ),
            look_at_the_path,
        ),
        (None, None, Some(part)) if is_most(&part) => (
            text!(
                "A handshake with it takes {} too, so the time is spent in the network.",
                span(part)
            ),
            look_at_the_path,
        ),
        (None, None, Some(part)) => (
            text!(
                "A handshake with it takes {}, so the time is spent in the server or behind it.",
                span(part)
            ),
            look_at_the_server,
        ),
        (None, None, None) => (
            text!("This node cannot see whether that was spent in the network or in the server."),
            text!(
                "Run {} on the server's node.",
                advice::watch_there(exchange)
            ),
        ),
    };
    let finding = (case.finding(&CAUSE, summary).in_pod(pod))
        .likely_unless(!exchange.packets.is_empty())
        .about(Subject::Address(exchange.backend().ip()));
    (finding.evidence([text!(
        "One answer from {server} took {}. {place}",
        span(took)
    )]))
    .fix(fix)
}

/// From the query's arrival until the answer left, for a server on this node.
fn in_the_server(case: &Case) -> Option<Duration> {
    let (exchange, here) = (case.exchange, case.exchange.server_namespace(case.node)?);
    let came = exchange
        .request()?
        .last_visit()
        .first()
        .filter(|it| it.netns == here.id)?;
    let answer = exchange
        .going(Direction::Reply)
        .rfind(|reply| reply.is_substantial())?;
    Some(Duration::from_nanos(
        answer.first().time_ns.checked_sub(came.time_ns)?,
    ))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::CAUSE;
    use crate::testing::*;

    fn after(milliseconds: u64, says: Says) -> Says {
        Says::After(Duration::from_millis(milliseconds), says.into())
    }

    fn looking_up(name: &str, milliseconds: u64) -> TestNode {
        let mut node = TestNode::a();
        node.look_up(Some(Resolver::Glibc), RESOLV_CONF, name, |ask| {
            after(milliseconds, only(OUTSIDE_NAME, OUTSIDE, ask))
        });
        node
    }

    #[test]
    fn the_time_is_put_down_to_the_server_that_took_it() {
        let verdict = looking_up(OUTSIDE_NAME, 1500).verdict();
        let evidence = verdict.assert_cause(&CAUSE, Proven).first().evidence[0].to_string();
        assert!(
            evidence.ends_with("1.5 s of that was spent in the server."),
            "{evidence}"
        );
    }

    #[test]
    fn the_search_list_adds_quick_answers_up() {
        looking_up(OUTSIDE_NAME, 300).verdict().assert_healthy();
        let verdict = looking_up("www.example.com", 300).verdict();
        assert!(
            verdict
                .assert_cause(&CAUSE, Proven)
                .first()
                .summary
                .to_string()
                .contains("takes 1.2 s")
        );
    }

    #[test]
    fn a_cache_that_was_cold_is_only_a_note() {
        let mut node = looking_up(OUTSIDE_NAME, 1500);
        let again = |node: &mut TestNode, is_aaaa: bool| {
            let query = node
                .query_for(OUTSIDE_NAME, CLIENT, DNS_SERVICE)
                .repeating();
            let (query, says) = if is_aaaa {
                (query.aaaa(), NO_RECORDS)
            } else {
                (query, Says::Address(OUTSIDE))
            };
            query.translated_to(COREDNS).says(says);
        };
        again(&mut node, false);
        again(&mut node, true);
        assert_eq!(node.verdict().assert_healthy().report.notes.len(), 1);
    }

    #[test]
    fn a_dead_first_nameserver_slows_glibc_and_not_musl() {
        let verdict_with = |resolver| {
            let (mut node, file) = (
                TestNode::a(),
                format!("nameserver {}\n{RESOLV_CONF}", RESOLVER.ip()),
            );
            node.look_up(Some(resolver), &file, OUTSIDE_NAME, |ask| {
                match ask.server == RESOLVER.ip() {
                    true => Says::Nothing,
                    false => only(OUTSIDE_NAME, OUTSIDE, ask),
                }
            });
            node.verdict()
        };
        (verdict_with(Resolver::Glibc).assert_cause(&CAUSE, Proven))
            .about(Subject::Address(RESOLVER.ip()));
        verdict_with(Resolver::Musl).assert_healthy();
    }

    #[test]
    fn a_watch_takes_two_slow_answers() {
        let mut node = TestNode::a().watching(COREDNS);
        node.query(CLIENT, COREDNS)
            .says(after(1200, Says::Address(OUTSIDE)));
        node.verdict().assert_healthy();
        node.query(CLIENT, COREDNS)
            .says(after(1200, Says::Address(OUTSIDE)));
        node.verdict().assert_cause(&CAUSE, Proven);
    }
}
