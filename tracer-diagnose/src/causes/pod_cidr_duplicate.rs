//! Two nodes hand out addresses from one pod range.

use std::net::IpAddr;

use tracer_model::text::{list, sorted_set, text};

use crate::evidence::{AddressOwners, NodeSummary};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait};

pub static CAUSE: Cause = Cause {
    id: "pod-cidr-duplicate",
    manual: Manual {
        section: Section::AcrossNodes,
        symptom: "Pods on two nodes cannot reach each other, and others reach only one of the \
            two.",
        evidence: "Both nodes have a pod bridge in the same range, and the packet ended on one \
            while the pod is on the other.",
        fix: "Drain the node whose bridge differs from its podCIDR, delete the bridge and the \
            CNI's leases, and restart the CNI's agent.",
    },
    rank: Rank::Addressing,
    traits: &[],
    explains: &[],
    checks: Checks {
        nodes: Some(nodes),
        behind_on_another_node: Some(behind_on_another_node),
        ..Checks::NONE
    },
};

fn nodes(owners: &AddressOwners) -> Vec<Finding> {
    let subnets = owners.pod_subnets().into_iter();
    let mut findings: Vec<_> = subnets
        .filter_map(|one| contested(owners, one.addr()))
        .collect();
    findings.dedup_by(|one, other| one.subject == other.subject);
    findings
}

/// The packet was last seen on `here`, while another node that claims its range has the pod.
fn behind_on_another_node(
    consequence: &Finding,
    here: &NodeSummary,
    address: IpAddr,
    owners: &AddressOwners,
) -> Option<Finding> {
    let went_astray = consequence
        .cause
        .is_any(&[Trait::MayBeAstray, Trait::Unexplained]);
    let finding = went_astray.then(|| contested(owners, address))??;
    let (_, other) = (owners.claims_on(address))
        .find(|(_, other)| !other.is_same_node(here) && other.pod_addresses.contains(&address))?;
    let place = consequence.place.clone();
    Some(
        Finding { place, ..finding }
            .evidence([text!("A pod on {} has the address {address}.", other.name)]),
    )
}

fn contested(owners: &AddressOwners, address: IpAddr) -> Option<Finding> {
    let claims: Vec<_> = owners.claims_on(address).collect();
    let nodes = sorted_set(claims.iter().map(|(_, node)| node.identity()));
    let (range, _) = *claims.last().filter(|_| nodes.len() > 1)?;
    let names: Vec<_> = nodes.iter().map(|(name, ..)| *name).collect();
    let summary = text!(
        "{} give their pods addresses from the same range, {range}, so each takes the other's pods for its own.",
        list(&names)
    );
    Some(Finding::at(names[0], &CAUSE, summary).about(Subject::Range(range)).fix(
        "Compare each node's bridge with `kubectl get nodes -o \
         custom-columns=NAME:.metadata.name,RANGE:.spec.podCIDR`. A node that rejoined often keeps \
         its old bridge: drain it, delete the bridge and the CNI's leases, and restart the CNI's agent.",
    ))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn in_the_range_of_node_a() -> TestNode {
        TestNode::b().with_pod_range_of("shop/twin", GONE)
    }

    #[test]
    fn a_packet_that_dies_here_for_a_pod_that_the_other_node_has_makes_it_likely() {
        let mut node = TestNode::a();
        node.query(CLIENT, GONE).dropped("NEIGH_FAILED");
        node.verdict_with(&in_the_range_of_node_a().watching(GONE))
            .assert_cause(&CAUSE, Likely)
            .about(Subject::Range(range("10.244.1.0/24")));
    }

    #[test]
    fn the_same_loss_between_distinct_ranges_is_not_this() {
        let mut node = TestNode::a();
        node.query(CLIENT, GONE).dropped("NEIGH_FAILED");
        node.verdict_with(&TestNode::b().watching(GONE))
            .assert_cause(&packet_dropped::CAUSE, Proven);
    }

    #[test]
    fn the_two_bridges_alone_make_it_likely() {
        TestNode::a()
            .verdict_with(&in_the_range_of_node_a())
            .assert_cause(&CAUSE, Likely);
    }
}
