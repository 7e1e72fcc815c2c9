//! A pod's packets leave the cluster with an address that nothing out there can answer.

use tracer_model::record::Role;
use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject, Trait};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "masquerade-missing",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Pods cannot reach hosts outside the cluster, though the node can.",
        evidence: "The request left with the pod's own address and got no reply, while the same \
            probe from the node was answered. Nor does that host, the gateway or the node's \
            resolver answer the pod's address. For a host on the Internet, only its own answer \
            counts.",
        fix: "Have the CNI masquerade what leaves the pod range, or give the far side a route \
            back to the pods.",
    },
    rank: Rank::Inference,
    traits: &[Trait::MayBeDeliberate],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (node, exchange, link) = (case.node, case.exchange, case.bare_exit()?);
    let (backend, source) = (
        exchange.backend(),
        exchange.request()?.last().headers.tuple.source.ip(),
    );
    let pod = node
        .pod_at(source)
        .filter(|_| case.fate.outcome == Outcome::Left)?;
    // Where pod ranges are not known, a Service's endpoint may well be a pod on another node.
    let may_be_a_pod = node.is_pod_address(backend.ip())
        || (exchange.is_translated() && node.services().pod_ranges.is_empty());
    let answers_the_node = case.with_role(Role::FromNode).any(|control| {
        (control.protocol, control.server) == (exchange.protocol, backend)
            && case.succeeded(control)
    });
    if may_be_a_pod || !answers_the_node || case.way_back().is_some() {
        return None;
    }
    let summary = text!(
        "Packets from {} leave the cluster on {} with the pod's own address, {source}, and {} does not answer them.",
        pod.name,
        link.name,
        backend.ip()
    );
    let finding = case
        .finding(&CAUSE, summary)
        .at_most(Confidence::Likely)
        .about(Subject::WholeNode)
        .evidence([text!(
            "The same probe from the node's own address is answered by {backend}."
        )]);
    Some(finding.fix(
        "Have the CNI masquerade traffic that leaves the pod range (ipMasq, natOutgoing or --ip-masq), or \
         restart its agent if the rule was flushed. If pod addresses are meant to be routable, the far \
         side lacks a route or a firewall rule for them.",
    ))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_host_that_answers_the_node_and_not_the_pods_own_address_makes_it_likely() {
        let mut node = TestNode::a();
        node.connect(CLIENT, OUTSIDE).leaves();
        node.connect(NODE_A, OUTSIDE)
            .role(Role::FromNode)
            .answered();
        node.verdict()
            .assert_cause(&CAUSE, Likely)
            .about(Subject::WholeNode);
    }

    #[test]
    fn a_host_that_does_not_answer_the_node_either_is_not_this() {
        let mut node = TestNode::a();
        node.connect(CLIENT, OUTSIDE).leaves();
        node.connect(NODE_A, OUTSIDE).role(Role::FromNode).leaves();
        node.verdict()
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }

    #[test]
    fn a_host_that_answers_the_pods_address_on_another_port_has_a_way_back() {
        let mut node = TestNode::a();
        node.connect(CLIENT, OUTSIDE).leaves();
        node.connect(NODE_A, OUTSIDE)
            .role(Role::FromNode)
            .answered();
        node.connect(CLIENT, port_of(OUTSIDE, 80))
            .role(Role::WayBack)
            .answered();
        node.verdict()
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }
}
