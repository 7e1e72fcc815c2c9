//! The network between two nodes lost the packet.

use tracer_model::net::{Direction, Tuple};
use tracer_model::text::text;

use crate::evidence::{Asked, Transit};
use crate::finding::{Cause, Checks, Confidence, Finding, Manual, Rank, Section, Trait};

pub static CAUSE: Cause = Cause {
    id: "underlay-loss",
    manual: Manual {
        section: Section::AcrossNodes,
        symptom: "Pods reach pods on their own node, and not those on another.",
        evidence: "The packet left one node and never reached the other, whose capture was \
            running and lost nothing. The finding gives the direction, and says how it knows that \
            the capture was running.",
        fix: "Open the port that the finding names in the security groups and firewalls between \
            the nodes. Without a tunnel, the network must also route the pod ranges.",
    },
    rank: Rank::Inference,
    traits: &[Trait::MayBeAstray],
    explains: &[],
    checks: Checks {
        transit: Some(transit),
        api: Some(api),
        ..Checks::NONE
    },
};

/// Only its load balancer needs to reach such a NodePort.
fn api(seen: &Finding, asked: &Asked) -> Option<Finding> {
    let request = asked
        .request
        .as_ref()
        .filter(|_| seen.cause == &CAUSE && asked.is_a_node_port())?;
    let doubt = text!(
        "A security group that admits only the load balancer to this NodePort looks the same."
    );
    (asked.port()?.is_behind_a_balancer && request.backend == request.server)
        .then(|| seen.clone().at_most(Confidence::Possible).evidence([doubt]))
}

fn transit(transit: &Transit) -> Option<Finding> {
    let Transit {
        from,
        to,
        out,
        direction,
        ..
    } = transit;
    let proof = transit
        .lost_outside()
        .filter(|_| transit.port_with_no_tunnel().is_none())?;
    let summary = text!(
        "The {direction} left {} on {} and never reached {}: the network between them lost it.",
        from.name,
        out.interface,
        to.name
    );
    let (outermost, protocol) = (out.tunnel.unwrap_or(out.tuple), transit.visit.protocol);
    let Tuple {
        source,
        destination,
    } = outermost;
    let traffic = match (out.tunnel, direction) {
        _ if out.tunnel_protocol == Some(47) => text!("GRE (IP protocol 47)"),
        (Some(_), _) if destination.port() == 0 => {
            text!("IP-in-IP (IP protocol 4, or 41 for IPv6)")
        }
        (Some(_), _) => text!("UDP port {}", destination.port()),
        (None, Direction::Request) => text!("{protocol} port {}", destination.port()),
        (None, Direction::Reply) => text!("replies from {protocol} port {}", source.port()),
    };
    let is_between_nodes =
        from.addresses.contains(&source.ip()) && to.addresses.contains(&destination.ip());
    let bare = (out.tunnel.is_none() && !is_between_nodes).then_some(
        " These packets carry pod addresses, so the network must route the pod ranges, and a cloud's \
         source/destination check must be off.",
    );
    let detour = out
        .gateway
        .filter(|(gateway, _)| !to.addresses.contains(gateway));
    let xdp = (to.xdp_uplink.as_ref()).map(|link| {
        text!(
            "{link} on {} has an XDP program, which could have dropped it unseen.",
            to.name
        )
    });
    let finding = transit
        .finding(&CAUSE, summary)
        .likely_unless(xdp.is_none() && proof.is_certain)
        .evidence([match out.tunnel_protocol {
            Some(_) => text!("On the wire it was {} → {}.", source.ip(), destination.ip()),
            None => text!("On the wire it was {outermost}."),
        }])
        .evidence(detour.map(|(gateway, _)| text!("Its next hop was {gateway}.")))
        .evidence(xdp)
        .evidence([proof.sentence.clone()]);
    Some(finding.fix(text!(
        "Allow {traffic} from {} to {} in the security groups, firewalls and switches between the nodes.{bare}",
        source.ip(), destination.ip()
    )))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_request_that_a_watching_node_never_sees_proves_it() {
        let (mut a, b) = (TestNode::a(), TestNode::b().watching(API));
        a.connect(CLIENT, API).leaves();
        a.verdict_with(&b)
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Direction(Direction::Request));
    }

    #[test]
    fn a_reply_that_leaves_and_never_arrives_proves_it() {
        let (mut a, mut b) = TestNode::tunnelled_pair();
        a.connect(CLIENT, API).arrives_at(&mut b).replied().leaves();
        a.verdict_with(&b)
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Direction(Direction::Reply));
    }

    #[test]
    fn a_node_that_lost_events_may_have_missed_the_request() {
        let (mut a, mut b) = (TestNode::a(), TestNode::b().watching(API));
        a.connect(CLIENT, API).leaves();
        b.lose_events();
        a.verdict_with(&b)
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }

    #[test]
    fn a_node_that_watched_other_traffic_is_no_evidence() {
        let (mut a, b) = (TestNode::a(), TestNode::b().watching(DNS_SERVICE));
        a.connect(CLIENT, API).leaves();
        a.verdict_with(&b)
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }
}
