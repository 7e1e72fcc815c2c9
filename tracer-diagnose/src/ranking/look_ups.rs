//! A query's failure counts by what it does to the look-up that it is part of.

use std::collections::HashSet;

use tracer_model::record::{Answer, Role};
use tracer_model::resolver::Resolver;
use tracer_model::text::{Text, count, list, span, text};

use super::first;
use crate::evidence::{Case, LookUpCase, SLOW};
use crate::finding::Finding;

/// Takes from `explained` the failures that the look-up settles. Returns its own finding, if any.
pub fn weigh(
    look_up: &LookUpCase,
    explained: &mut Vec<(&Case, Finding)>,
    notes: &mut Vec<Text>,
) -> Option<Finding> {
    // The others were only sent to learn what another resolver would make of the name.
    explained.retain(|(case, _)| {
        look_up.went_by(case.exchange) || !look_up.is_of_the_walk(case.exchange)
    });
    let is_its = |(case, _): &(&Case, Finding)| look_up.went_by(case.exchange);
    // Two queries from one socket share its errors, so where both fail the first speaks for them.
    let mut sockets = HashSet::new();
    explained.retain(|one| {
        !is_its(one) || sockets.insert((one.0.exchange.protocol, one.0.exchange.client))
    });
    let failures = explained.iter().filter(|one| is_its(one));
    let failures: Vec<_> = failures.map(|(_, finding)| finding.clone()).collect();
    let finding = match look_up.works() {
        true => {
            let excuse =
                |failure: &Finding| text!("{} The look-up works all the same.", failure.summary);
            notes.extend(failures.first().map(excuse));
            notes.extend(remarks(look_up).into_iter().flatten());
            None
        }
        false if look_up.unasked.is_some() => return None,
        false => Some(first(|checks| checks.look_up?(look_up, &failures))?),
    };
    // The probes that looked into a failure met it again, which the look-up's finding covers.
    let is_covered = |again: &Finding| {
        let is_it = |failure: &Finding| (failure.cause, failure.ends) == (again.cause, again.ends);
        finding.as_ref().is_some_and(|own| own.cause != again.cause) && failures.iter().any(is_it)
    };
    explained.retain(|one| !is_its(one) && !is_covered(&one.1));
    finding
}

fn remarks(look_up: &LookUpCase) -> Vec<Option<Text>> {
    if !look_up.record.from_hosts.is_empty() {
        return vec![hidden_by_the_hosts_file(look_up)];
    }
    let mut all = vec![
        slow_at_first(look_up),
        with_another_resolver(look_up),
        cost_of_the_search_list(look_up),
    ];
    all.extend(look_up.own(Role::SpareNameserver).map(|query| {
        let flaw = match query.answer() {
            Some(answer) if answer.resolves() => return None,
            Some(_) => "does not resolve the name",
            None => "does not answer",
        };
        Some(text!(
            "Nameserver {} in the resolv.conf of {} {flaw}. It is asked only when those before it fail.",
            query.server.ip(),
            look_up.record.source
        ))
    }));
    all
}

fn hidden_by_the_hosts_file(look_up: &LookUpCase) -> Option<Text> {
    let (record, in_dns) = (look_up.record, &look_up.resolving_run()?.attempt.addresses);
    (!in_dns.iter().any(|one| record.from_hosts.contains(one))).then(|| {
        text!(
            "The hosts file of {} hides what DNS gives for {}, which is {}.",
            record.source,
            record.name,
            list(in_dns)
        )
    })
}

fn slow_at_first(look_up: &LookUpCase) -> Option<Text> {
    let took = look_up.runs.iter().map(|run| run.attempt.took).max()?;
    (took >= SLOW).then(|| {
        text!(
            "The first look-up took {}, and the next was quick, as when a cache is cold.",
            span(took)
        )
    })
}

fn with_another_resolver(look_up: &LookUpCase) -> Option<Text> {
    let (others, _) = look_up.runs_of(&Resolver::USUAL);
    let failing = others.iter().find(|run| !run.attempt.resolves())?;
    Some(text!(
        "A program with {}, which {} does not appear to have, would fail this look-up at {}.",
        failing.resolver,
        look_up.record.source,
        failing.attempt.asked.last()?.name.bare()
    ))
}

fn cost_of_the_search_list(look_up: &LookUpCase) -> Option<Text> {
    let run = look_up.resolving_run()?;
    let deciding = look_up
        .deciding(run)
        .filter(|query| query.answer().is_some_and(Answer::resolves))?;
    let (name, _) = deciding.question()?;
    let is_as_typed = name.bare() == look_up.record.name && !look_up.node.is_cluster_name(name);
    (is_as_typed && run.misses() > 0).then(|| {
        text!(
            "Because of ndots, the search list cost {} before the name itself; a final dot would spare them.",
            count(run.misses(), "extra lookup")
        )
    })
}
