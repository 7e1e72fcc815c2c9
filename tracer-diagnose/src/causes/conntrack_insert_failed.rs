//! A new connection's entry clashed with another as conntrack confirmed it.

use tracer_model::net::{Hook, Protocol};
use tracer_model::netfilter::ConntrackState;
use tracer_model::record::Point;
use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "conntrack-insert-failed",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Some DNS look-ups take five seconds, or some outbound connections fail.",
        evidence: "Conntrack dropped the packet when confirming its entry: two packets from one \
            socket raced, or masquerading found no free port.",
        fix: "For the race, use NodeLocal DNSCache or the resolver option single-request-reopen. \
            For masquerading, give it more ports or addresses, and --random-fully.",
    },
    rank: Rank::Conntrack,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (now, before) = (
        case.node.conntrack.as_ref()?,
        case.baseline.conntrack.as_ref()?,
    );
    let entry = case.last()?.conntrack.as_ref()?;
    let before_the_drop = case.fate.packet?.last_visit().iter().nth_back(1);
    let was_confirming =
        before_the_drop.is_some_and(|event| event.point == Point::ConntrackConfirm);
    let failures = now.insert_failed.saturating_sub(before.insert_failed);
    let is_too_early = (case.decision()?.hook)
        .is_some_and(|hook| !matches!(hook, Hook::Input | Hook::Postrouting));
    if !case.was_dropped_by_no_rule()
        || entry.state != ConntrackState::New
        || is_too_early
        || !(was_confirming || failures > 0)
    {
        return None;
    }
    let is_masqueraded = (entry.original.zip(entry.reply))
        .is_some_and(|(original, reply)| original.source != reply.destination);
    let (why, fix) = match (is_masqueraded, case.exchange.protocol) {
        (true, _) => (
            "its masqueraded address and port were taken",
            "Give SNAT more to choose from: more ports or addresses, and `--random-fully` on the rule.",
        ),
        (false, Protocol::Udp) => (
            "another packet from the same socket got there first",
            "This is the race behind five-second DNS delays. Use NodeLocal DNSCache, or \
             `single-request-reopen` in the pod's dnsConfig options.",
        ),
        (false, _) => (
            "one with the same addresses exists",
            "Find the clashing entry with `conntrack -L`.",
        ),
    };
    let summary = text!(
        "Conntrack dropped the {} because it could not insert its entry: {why}.",
        case.direction()
    );
    let counted = (failures > 0).then(|| text!("insert_failed rose by {failures} during the run."));
    let finding = case
        .finding(&CAUSE, summary)
        .likely_unless(was_confirming)
        .about(Subject::WholeNode);
    Some(finding.evidence(counted).fix(fix))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_drop_while_the_entry_is_confirmed_proves_it() {
        let mut node = TestNode::a();
        node.connect(CLIENT, OUTSIDE)
            .masqueraded()
            .passes(Point::ConntrackConfirm)
            .dropped_at(Hook::Postrouting);
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::WholeNode);
    }

    #[test]
    fn a_drop_by_no_rule_while_the_counter_rises_makes_it_likely() {
        let mut node = TestNode::a();
        node.connect(CLIENT, OUTSIDE)
            .masqueraded()
            .dropped_at(Hook::Postrouting);
        node.conntrack().insert_failed += 1;
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn failures_from_before_the_run_do_not_count() {
        let mut node = TestNode::a();
        node.conntrack().insert_failed = 500;
        node.connect(CLIENT, OUTSIDE)
            .masqueraded()
            .dropped_at(Hook::Postrouting);
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
