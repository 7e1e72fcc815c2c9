//! An answer does not fit in a datagram, and TCP does not bring the rest.

use tracer_model::net::Protocol;
use tracer_model::resolver::Resolver;
use tracer_model::text::{Text, text};

use crate::evidence::{Case, History, LookUpCase};
use crate::finding::{Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject, Trait};

pub static CAUSE: Cause = Cause {
    id: "dns-truncated",
    manual: Manual {
        section: Section::Dns,
        symptom: "Names with many addresses fail, such as a large headless Service's.",
        evidence: "The answer was truncated, and the retry over TCP failed, or the pod has a musl \
            from before 1.2.4, which makes none. If a rule or a program dropped the retry, that \
            cause is given instead.",
        fix: "Serve and allow TCP on port 53 too, or move to an image with a newer musl.",
    },
    rank: Rank::Signature,
    traits: &[Trait::Symptom],
    explains: &[],
    checks: Checks {
        look_up: Some(look_up),
        history: Some(history),
        ..Checks::NONE
    },
};

const SERVE_TCP: &str = "DNS needs TCP on port 53 as well as UDP: in the server, in its Service and in \
    every NetworkPolicy and firewall on the way.";

fn look_up(case: &LookUpCase, failures: &[Finding]) -> Option<Finding> {
    let run = case.failing_runs().next().or(case.slow_run())?;
    let cut = case
        .queries_of(run)
        .find(|query| query.answer().is_some_and(|it| it.truncated))?;
    let cut = case.case(cut);
    let is_a_retry = |failure: &&Finding| {
        let exchange = failure.exchange.and_then(|index| case.exchanges.get(index));
        exchange.is_some_and(|exchange| exchange.protocol == Protocol::Tcp)
    };
    let finding = match failures.iter().find(is_a_retry) {
        Some(retry)
            if matches!(
                retry.cause.rank,
                Rank::Policy | Rank::Firewall | Rank::Program
            ) =>
        {
            let why = text!("{}, so the look-up depends on TCP.", truncation(&cut)?);
            return Some(retry.clone().evidence([why]));
        }
        Some(retry) => Finding {
            exchange: retry.exchange,
            ..cut.finding(
                &CAUSE,
                text!("{}, and the retry over TCP fails.", truncation(&cut)?),
            )
        }
        .evidence([retry.summary.clone()])
        .fix(SERVE_TCP),
        None if run.resolver == Resolver::OldMusl && !run.attempt.resolves() => {
            let summary = text!(
                "{}, and {} never asks again over TCP.",
                truncation(&cut)?,
                run.resolver
            );
            (cut.finding(&CAUSE, summary).in_pod(cut.client_pod()))
                .fix("Move to an image with musl 1.2.4 or later, as from Alpine 3.18, or give the name fewer addresses.")
        }
        None => return None,
    };
    let finding = finding.likely_unless(!cut.exchange.packets.is_empty());
    Some(finding.about(Subject::Address(cut.exchange.server.ip())))
}

fn history(case: &Case, history: &History) -> Option<Finding> {
    if !case.exchange.is_emptied()
        || !case.fate.outcome.is_success()
        || history.was_retried_over_tcp(case.exchange)
    {
        return None;
    }
    let summary = text!(
        "{}, and {} made no connection to ask again.",
        truncation(case)?,
        case.client_name()
    );
    let finding = (case.finding(&CAUSE, summary).at_most(Confidence::Likely))
        .about(Subject::Address(case.exchange.server.ip()));
    Some(finding.fix(text!("{SERVE_TCP} musl makes no retry before 1.2.4.")))
}

fn truncation(case: &Case) -> Option<Text> {
    let (name, _) = case.exchange.question()?;
    Some(text!("The answer for {} is truncated", name.bare()))
}

#[cfg(test)]
mod tests {
    use tracer_model::net::Protocol;

    use super::CAUSE;
    use crate::testing::*;

    fn verdict_with(resolver: Resolver, over_tcp: Says) -> Verdict {
        let mut node = TestNode::a();
        node.look_up(Some(resolver), RESOLV_CONF, OUTSIDE_NAME, |ask| {
            match ask.protocol {
                Protocol::Tcp => over_tcp.clone(),
                _ => Says::Truncated,
            }
        });
        node.verdict()
    }

    #[test]
    fn a_retry_that_fails_or_is_never_made_proves_it() {
        verdict_with(Resolver::Glibc, Says::Nothing).assert_cause(&CAUSE, Proven);
        verdict_with(Resolver::OldMusl, Says::Address(OUTSIDE)).assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn a_retry_that_works_is_ordinary() {
        for resolver in Resolver::USUAL {
            verdict_with(resolver, Says::Address(OUTSIDE)).assert_healthy();
        }
    }

    #[test]
    fn a_watch_waits_for_the_retry() {
        let mut node = TestNode::a().watching(COREDNS);
        node.query(CLIENT, COREDNS).says(Says::Truncated);
        node.verdict().assert_cause(&CAUSE, Likely);
    }
}
