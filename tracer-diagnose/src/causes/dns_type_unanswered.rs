//! Of the two queries that a resolver sends for a name, only one is answered.

use tracer_model::record::{Answer, Role, response_code_name};
use tracer_model::text::{Term, Text, text};

use crate::evidence::{Case, History, LookUpCase};
use crate::finding::{
    Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject, Trait, advice,
};
use crate::journey::{Exchange, Outcome};

pub static CAUSE: Cause = Cause {
    id: "dns-type-unanswered",
    manual: Manual {
        section: Section::Dns,
        symptom: "Look-ups take 5 s or more, or fail on Alpine, though `dig` gets its answer at once.",
        evidence: "Resolvers ask for A and AAAA together. One was answered each time and the other \
            never, or with an error that makes musl throw both away. The finding says whether it is \
            answered when it is sent from a socket of its own.",
        fix: "Make the server, or what stands before it, answer both. `options single-request-reopen` \
            or `no-aaaa` works around it for glibc.",
    },
    rank: Rank::Signature,
    traits: &[],
    explains: &[],
    checks: Checks {
        behind: Some(behind),
        look_up: Some(look_up),
        history: Some(history),
        ..Checks::NONE
    },
};

/// Fewer silences than this in a row could be ordinary loss.
const MIN_TRIES: usize = 3;

fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    let (name, kind) = case.exchange.question()?;
    let is_vague = consequence
        .cause
        .is_any(&[Trait::Symptom, Trait::Unexplained]);
    if !is_vague || !is_silent(case) {
        return None;
    }
    let controls = || {
        case.with_role(Role::EachType).filter(|control| {
            control.origin == case.exchange.origin
                && control.question().is_some_and(|(asked, _)| asked == name)
        })
    };
    let is_this_type = |control: &&Exchange| control.question().is_some_and(|(_, own)| own == kind);
    let (these, twins): (Vec<_>, Vec<_>) = controls().partition(is_this_type);
    let shares_a_socket =
        |control: &&Exchange| twins.iter().any(|twin| twin.client == control.client);
    let (paired, alone): (Vec<_>, Vec<_>) = these.into_iter().partition(shares_a_socket);
    let are_answered =
        |all: &[&Exchange]| !all.is_empty() && all.iter().all(|it| it.answer().is_some());
    if paired.len() < MIN_TRIES
        || paired.iter().any(|it| it.answer().is_some())
        || !are_answered(&twins)
    {
        return None;
    }
    let (kind, server) = (Term::from(kind), case.describe(case.exchange.backend()));
    let (summary, fix) = match are_answered(&alone) {
        true => (
            text!(
                "When A and AAAA are sent to {server} from one socket, as libc sends them, {kind} gets no answer."
            ),
            text!(
                "Something on the way lets only one query through for each flow: look for a firewall or \
                 a NAT device that inspects DNS. For glibc, `options single-request-reopen` in the pod's \
                 dnsConfig works around it."
            ),
        ),
        false => (only_one_type(case)?, remedy(case)),
    };
    let tries = text!(
        "That held for {} more pairs. Resolvers wait 5 s or more for it, and musl then fails.",
        paired.len()
    );
    let finding = (case.finding(&CAUSE, summary))
        .likely_unless(!case.exchange.packets.is_empty())
        .about(Subject::Address(case.exchange.backend().ip()));
    Some(finding.evidence([tries]).fix(fix))
}

/// The name has addresses, and the other type's answer spoils them.
fn look_up(case: &LookUpCase, _: &[Finding]) -> Option<Finding> {
    let run = case.failing_runs().next()?;
    let good = case
        .queries_of(run)
        .find(|query| query.answer().is_some_and(|it| !it.addresses.is_empty()))?;
    let (name, good_kind) = good.question()?;
    let (bad, code) = case.queries_of(run).find_map(|query| {
        let code = query
            .response_code()
            .filter(|code| *code != Answer::NO_ERROR)?;
        let (asked, kind) = query.question()?;
        (asked == name && kind != good_kind && query.server == good.server).then_some((query, code))
    })?;
    let (bad_case, doubt) = (case.case(bad), case.doubt_about_the_resolver());
    let summary = text!(
        "{} answers {} for {}, but {} for its {}, so {} throws both away.",
        bad_case.describe(bad.backend()),
        Term::from(good_kind),
        name.bare(),
        response_code_name(code),
        Term::from(bad.question()?.1),
        run.resolver
    );
    let finding = (bad_case.finding(&CAUSE, summary))
        .likely_unless(!bad.packets.is_empty())
        .at_most(
            doubt
                .as_ref()
                .map_or(Confidence::Proven, |_| Confidence::Possible),
        )
        .evidence(doubt)
        .about(Subject::Address(bad.backend().ip()));
    Some(finding.fix(remedy(&bad_case)))
}

fn history(case: &Case, history: &History) -> Option<Finding> {
    is_silent(case).then(|| history.answers_only_the_other_type(case.exchange))??;
    let finding = (case.finding(&CAUSE, only_one_type(case)?))
        .at_most(Confidence::Likely)
        .about(Subject::Address(case.exchange.backend().ip()));
    Some(finding.fix(remedy(case)))
}

fn is_silent(case: &Case) -> bool {
    matches!(
        case.fate.outcome,
        Outcome::Unanswered | Outcome::Left | Outcome::Unseen
    )
}

fn only_one_type(case: &Case) -> Option<Text> {
    let (name, kind) = case.exchange.question()?;
    Some(text!(
        "{} answers {} for {}, and never {}.",
        case.describe(case.exchange.backend()),
        if kind == "A" { "AAAA" } else { "A" },
        name.bare(),
        Term::from(kind)
    ))
}

fn remedy(case: &Case) -> Text {
    text!(
        "A type that a name lacks must be answered too, with NOERROR and no records. Look at the \
         server's configuration, its upstream, and any firewall that inspects DNS. Next: {}",
        advice::dns_logs(case.node.pod_at(case.exchange.backend().ip()))
    )
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn where_aaaa_gets(resolver: Resolver, says: Says) -> TestNode {
        let mut node = TestNode::a();
        node.look_up(Some(resolver), RESOLV_CONF, OUTSIDE_NAME, |ask| {
            match ask.record_type {
                RecordType::A => Says::Address(OUTSIDE),
                _ => says.clone(),
            }
        });
        node
    }

    fn send_pairs(node: &mut TestNode, twins: [Says; 3]) {
        for says in twins {
            node.query_for(OUTSIDE_NAME, CLIENT, COREDNS)
                .role(Role::EachType)
                .answered();
            (node
                .query_for(OUTSIDE_NAME, CLIENT, COREDNS)
                .role(Role::EachType)
                .aaaa()
                .on_the_same_socket())
            .says(says);
        }
    }

    #[test]
    fn a_type_that_is_silent_every_time_proves_it() {
        let mut node = where_aaaa_gets(Resolver::Glibc, Says::Nothing);
        send_pairs(&mut node, [const { Says::Nothing }; 3]);
        node.verdict().assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn one_that_is_answered_on_another_try_was_only_lost() {
        let mut node = where_aaaa_gets(Resolver::Glibc, Says::Nothing);
        send_pairs(&mut node, [Says::Nothing, NO_RECORDS, Says::Nothing]);
        node.verdict()
            .assert_cause(&dns_server_silent::CAUSE, Likely);
    }

    #[test]
    fn an_error_for_one_type_stops_only_musl() {
        for says in [Says::Code(SERVFAIL), NO_SUCH_NAME] {
            where_aaaa_gets(Resolver::Musl, says.clone())
                .verdict()
                .assert_cause(&CAUSE, Proven);
            where_aaaa_gets(Resolver::Glibc, says)
                .verdict()
                .assert_healthy();
        }
    }

    #[test]
    fn a_watch_sees_it_in_a_clients_pair() {
        let mut node = TestNode::a().watching(COREDNS);
        node.query(CLIENT, COREDNS).answered();
        node.query(CLIENT, COREDNS)
            .aaaa()
            .on_the_same_socket()
            .delivered();
        node.verdict().assert_cause(&CAUSE, Likely);
    }
}
