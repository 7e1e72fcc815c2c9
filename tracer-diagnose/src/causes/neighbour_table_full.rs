//! The kernel has no room for another next hop.

use tracer_model::errno::ENOBUFS;
use tracer_model::node::{NeighbourTable, Node};
use tracer_model::record::LossKind;
use tracer_model::text::{Text, text};

use super::endpoint_unreachable;
use crate::evidence::Case;
use crate::finding::shell::Change;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "neighbour-table-full",
    manual: Manual {
        section: Section::OneNode,
        symptom: "On a large node or network, some addresses cannot be reached at random.",
        evidence: "The kernel refused a new ARP or IPv6 neighbour entry, and the table's overflow \
            count rose.",
        fix: "Raise gc_thresh3 and gc_thresh2.",
    },
    rank: Rank::Neighbour,
    traits: &[],
    explains: &[&endpoint_unreachable::CAUSE],
    checks: Checks {
        failure: Some(failure),
        node: Some(node),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let ipv6 = case
        .last()
        .map_or(case.exchange.server, |event| event.outermost().destination)
        .is_ipv6();
    let [now, before] = [case.node, case.baseline].map(|node| {
        node.neighbour_tables
            .iter()
            .find(|table| table.ipv6 == ipv6)
    });
    let was_refused = case.lost_to(LossKind::NeighbourRefused) || case.errno() == Some(ENOBUFS);
    let (now, before) = (now?, before?);
    (was_refused && now.overflows > before.overflows)
        .then(|| full(now, |summary| case.finding(&CAUSE, summary)))
}

fn node(node: &Node) -> Option<Finding> {
    // Permanent entries are counted but not limited, so a high count alone proves nothing.
    let table = (node.neighbour_tables.iter())
        .find(|table| table.entries >= table.limit && table.overflows > 0)?;
    Some(full(table, |summary| {
        Finding::on_node(node, &CAUSE, summary)
    }))
}

fn full(table: &NeighbourTable, start: impl FnOnce(Text) -> Finding) -> Finding {
    let (name, family) = match table.ipv6 {
        true => ("IPv6 neighbour", "ipv6"),
        false => ("ARP", "ipv4"),
    };
    let summary = text!(
        "The kernel's {name} table is full ({} entries, limit {}), so new next hops cannot be added.",
        table.entries,
        table.limit
    );
    let larger = (i64::from(table.limit.max(table.entries)) * 4).max(4096);
    let raise = Change::sysctl(
        &format!("net/{family}/neigh/default/gc_thresh3"),
        larger,
        table.limit.into(),
    );
    start(summary)
        .about(Subject::WholeNode)
        .fix("Raise the limit, which all pods share, and keep it in /etc/sysctl.d. Raise gc_thresh2 with it.")
        .changes([raise])
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_refused_entry_while_the_table_overflows_proves_it() {
        let mut node = TestNode::a();
        node.connect(CLIENT, API).dropped("NEIGH_CREATEFAIL");
        node.arp_table().overflows += 1;
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::WholeNode);
    }

    #[test]
    fn overflows_from_before_the_run_do_not_count() {
        let mut node = TestNode::a();
        node.arp_table().overflows = 7;
        node.connect(CLIENT, API).dropped("NEIGH_CREATEFAIL");
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }

    #[test]
    fn permanent_entries_past_the_limit_are_harmless() {
        let mut node = TestNode::a();
        node.arp_table().entries = 2 * node.arp_table().limit;
        node.verdict().assert_healthy();
    }
}
