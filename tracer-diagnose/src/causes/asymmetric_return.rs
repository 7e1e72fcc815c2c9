//! One node translated a request for a client elsewhere, and the reply did not go back to it.

use tracer_model::text::text;

use crate::evidence::Transit;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section};

pub static CAUSE: Cause = Cause {
    id: "asymmetric-return",
    manual: Manual {
        section: Section::AcrossNodes,
        symptom: "A NodePort or external address works only on the node that runs the pod.",
        evidence: "One node translated the request and kept the client's address. The pod's node \
            sent the reply straight to the client, so nothing translated it back.",
        fix: "Have the first node masquerade such traffic, through kube-proxy's clusterCIDR or \
            masqueradeAll, or use externalTrafficPolicy: Local.",
    },
    rank: Rank::Signature,
    traits: &[],
    explains: &[],
    checks: Checks {
        transit: Some(transit),
        ..Checks::NONE
    },
};

fn transit(transit: &Transit) -> Option<Finding> {
    let (asked, out, translator) = (transit.asked?, transit.out, transit.to);
    let (client, name) = (out.tuple.destination.ip(), &translator.name);
    let next_hop = match (out.tunnel, out.gateway) {
        (None, Some((gateway, _))) => gateway,
        _ => out.addressee(),
    };
    let has_bypassed = asked.request_in.is_some()
        && asked.backend != asked.server
        && !out.is_opaque
        && !translator.addresses.contains(&client)
        && !translator.addresses.contains(&next_hop);
    if !has_bypassed {
        return None;
    }
    let summary = text!(
        "{} sent the reply to {client} by way of {next_hop}, around {name}, which alone can translate \
         its source back to {}.",
        transit.from.name,
        asked.server
    );
    let evidence = text!(
        "{name} translated the destination to {} and left the client's address as it was.",
        asked.backend
    );
    let finding = transit
        .finding(&CAUSE, summary)
        .likely_unless(!asked.is_lossy)
        .evidence([evidence]);
    Some(finding.fix(text!(
        "Have {name} masquerade what it forwards to another node: set kube-proxy's clusterCIDR to the pod \
         range, or masqueradeAll, and look for a rule that clears its mark. To keep clients' addresses, \
         use externalTrafficPolicy: Local."
    )))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_reply_that_goes_around_the_translating_node_proves_it() {
        let node_port = port_of(NODE_A, NODE_PORT);
        let (mut a, mut b) = (
            TestNode::a().watching(node_port),
            TestNode::b().watching(API),
        );
        a.connect(OUTSIDE, node_port)
            .translated_to(API)
            .arrives_at(&mut b)
            .replied()
            .leaves();
        a.verdict_with(&b)
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Direction(Direction::Reply));
    }

    #[test]
    fn a_lost_reply_to_a_masqueraded_request_is_the_networks_fault() {
        let node_port = port_of(NODE_A, NODE_PORT);
        let (mut a, mut b) = (
            TestNode::a().watching(node_port),
            TestNode::b().watching(API),
        );
        a.connect(OUTSIDE, node_port)
            .translated_to(API)
            .masqueraded()
            .arrives_at(&mut b)
            .replied()
            .leaves();
        a.verdict_with(&b)
            .assert_cause(&underlay_loss::CAUSE, Proven);
    }
}
