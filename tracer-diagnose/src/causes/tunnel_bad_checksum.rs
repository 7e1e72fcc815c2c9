//! A tunnel packet arrived with a wrong outer checksum.

use tracer_model::net::Protocol;
use tracer_model::record::LossKind;
use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "tunnel-bad-checksum",
    manual: Manual {
        section: Section::AcrossNodes,
        symptom: "Traffic through the tunnel is lost or very slow, often only that from nodes to \
            Services.",
        evidence: "The receiver dropped the tunnel packet for its outer UDP checksum. An \
            unfinished checksum on the sender is normal, and is not reported. Where the kernel \
            gives no reason, a drop at the tunnel's open socket makes it likely.",
        fix: "On the sender, run `ethtool -K DEVICE tx-checksum-ip-generic off` for the tunnel \
            device.",
    },
    rank: Rank::Signature,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (outer, here) = (case.last()?.tunnel?, case.here()?);
    let (loss, name, direction) = (case.loss()?, case.node.name(), case.direction());
    let was_told = loss.reason.as_deref() == Some("UDP_CSUM");
    // With no reason, UDP's drops pass for a full or a missing socket. But this one is there, and
    // a tunnel's socket queues nothing.
    let mut tunnels = here.links.iter().filter_map(|link| link.tunnel);
    let is_inferred = loss.reason.is_none()
        && matches!(loss.kind(), LossKind::SocketFull | LossKind::NoSocket)
        && tunnels.any(|tunnel| tunnel.port == outer.destination.port())
        && here.socket_for(Protocol::Udp, outer.destination).is_some();
    if !was_told && !is_inferred {
        return None;
    }
    let (sender, doubt) = (outer.source.ip(), is_inferred.then_some("most likely "));
    let summary = text!(
        "{name} dropped the tunnel packet carrying the {direction}, {doubt}because its outer UDP checksum was wrong."
    );
    let inference = is_inferred.then(|| {
        text!(
            "It was dropped {loss}, with no reason given. Little but a checksum or an IPsec policy \
             stops a tunnel packet there; `nstat -az | grep InCsumErrors` on {name} counts the first."
        )
    });
    let finding = case
        .finding(&CAUSE, summary)
        .likely_unless(was_told)
        .about(Subject::Address(sender))
        .evidence([text!("The packet was {outer}.")])
        .evidence(inference);
    Some(finding.fix(text!(
        "This is usually checksum offload on the sender. On the node at {sender}, run \
         `ethtool -K DEVICE tx-checksum-ip-generic off` for its tunnel device. If that does not \
         help, something between the nodes alters the packets."
    )))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn the_receivers_drop_for_the_outer_checksum_proves_it() {
        let (mut a, mut b) = TestNode::tunnelled_pair();
        a.connect(CLIENT, API)
            .arrives_at(&mut b)
            .dropped("UDP_CSUM");
        a.verdict_with(&b)
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Address(NODE_A.ip()));
    }

    #[test]
    fn a_drop_with_no_reason_at_the_tunnels_socket_makes_it_likely() {
        let (mut a, mut b) = TestNode::tunnelled_pair();
        a.connect(CLIENT, API)
            .arrives_at(&mut b)
            .dropped_in("udp_queue_rcv_one_skb");
        a.verdict_with(&b).assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn a_bad_checksum_inside_the_tunnel_is_not_this() {
        let (mut a, mut b) = TestNode::tunnelled_pair();
        a.connect(CLIENT, API)
            .arrives_at(&mut b)
            .delivered()
            .dropped("TCP_CSUM");
        a.verdict_with(&b)
            .assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
