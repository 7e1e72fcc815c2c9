//! Conntrack has no room for another connection.

use tracer_model::netfilter::Conntrack;
use tracer_model::node::Node;
use tracer_model::record::DropNote;
use tracer_model::text::text;

use super::{conntrack_insert_failed, conntrack_invalid};
use crate::evidence::Case;
use crate::finding::shell::Change;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "conntrack-full",
    manual: Manual {
        section: Section::OneNode,
        symptom: "New connections fail at random on a busy node.",
        evidence: "Netfilter dropped the packet by no rule and with no entry, while the table was \
            at its limit. Or Cilium dropped it, as its own map took no entry.",
        fix: "Raise nf_conntrack_max, and conntrack.maxPerCore in kube-proxy's configuration. \
            Then find out who holds the entries.",
    },
    rank: Rank::Conntrack,
    traits: &[],
    explains: &[&conntrack_insert_failed::CAUSE, &conntrack_invalid::CAUSE],
    checks: Checks {
        failure: Some(failure),
        node: Some(node),
        ..Checks::NONE
    },
};

const LIMIT: &str = "net/netfilter/nf_conntrack_max";

fn failure(case: &Case) -> Option<Finding> {
    in_netfilter(case).or_else(|| in_cilium(case))
}

fn in_cilium(case: &Case) -> Option<Finding> {
    let drop = case
        .cilium_drop()
        .filter(|drop| drop.code == DropNote::CONNTRACK_FULL)?;
    let summary =
        text!("Cilium could not add an entry to its conntrack map, so it drops new connections.");
    let finding = (case.finding(&CAUSE, summary).about(Subject::WholeNode))
        .likely_unless(drop.is_confirmed)
        .evidence(drop.evidence);
    Some(finding.fix(
        "Raise bpf-map-dynamic-size-ratio, or bpf-ct-global-tcp-max and bpf-ct-global-any-max, in Cilium's \
         configuration. Resizing the map breaks open connections. `cilium-dbg bpf ct list global` in \
         this node's Cilium pod shows who holds the entries.",
    ))
}

fn in_netfilter(case: &Case) -> Option<Finding> {
    let (now, before) = (
        case.node.conntrack.as_ref()?,
        case.baseline.conntrack.as_ref()?,
    );
    let has_no_entry = case.was_dropped_by_no_rule() && case.last()?.conntrack.is_none();
    let is_at_the_limit = now.max > 0 && now.count.max(before.count) >= now.max - now.max / 10;
    (has_no_entry && is_at_the_limit).then(|| {
        let summary = text!(
            "The conntrack table is full ({} of {} entries), so new connections are dropped.",
            now.count,
            now.max
        );
        let finding = case
            .finding(&CAUSE, summary)
            .likely_unless(now.dropped > before.dropped);
        with_more_room(finding.about(Subject::WholeNode), now.max)
    })
}

fn node(node: &Node) -> Option<Finding> {
    let is_full = |table: &&Conntrack| table.max > 0 && table.count >= table.max - table.max / 100;
    let table = node.conntrack.as_ref().filter(is_full)?;
    let summary = text!(
        "The conntrack table is full ({} of {} entries).",
        table.count,
        table.max
    );
    Some(with_more_room(
        Finding::on_node(node, &CAUSE, summary),
        table.max,
    ))
}

fn with_more_room(finding: Finding, max: u64) -> Finding {
    let max = i64::try_from(max).unwrap_or(i64::MAX);
    let fix = "Raise the limit. kube-proxy sets it when it starts, so also raise conntrack.maxPerCore in \
        its configuration. `conntrack -L` shows who holds the entries.";
    let risk = "The limit is the whole kernel's, and each entry takes about 300 bytes.";
    let raise = Change::sysctl(LIMIT, max.saturating_mul(2).max(131_072), max);
    finding.fix(fix).changes([raise]).risk(Some(risk))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_drop_with_no_entry_that_the_full_table_counted_proves_it() {
        let mut node = TestNode::a();
        node.conntrack().count = node.conntrack().max;
        node.connect(CLIENT, WEB_SERVICE)
            .untracked()
            .dropped_at(Hook::Prerouting);
        node.conntrack().dropped += 1;
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::WholeNode);
    }

    #[test]
    fn the_same_drop_with_room_in_the_table_is_not_this() {
        let mut node = TestNode::a();
        node.connect(CLIENT, WEB_SERVICE)
            .untracked()
            .dropped_at(Hook::Prerouting);
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }

    #[test]
    fn a_rule_that_drops_is_blamed_though_the_table_is_full() {
        let mut node = TestNode::a();
        node.conntrack().count = node.conntrack().max;
        node.rule("FORWARD", Match::To(API), Step::Drop);
        node.connect(CLIENT, API).dropped_by("FORWARD");
        node.verdict().assert_cause(&firewall_drop::CAUSE, Proven);
    }
}
