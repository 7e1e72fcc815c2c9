//! A packet was tunnelled to a machine other than the node that holds its pod.

use std::net::IpAddr;

use tracer_model::text::{list, text};

use super::tunnel_stale_mac;
use crate::evidence::{Arrival, Case, Transit};
use crate::finding::{
    Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject, Trait, advice,
};

pub static CAUSE: Cause = Cause {
    id: "tunnel-wrong-peer",
    manual: Manual {
        section: Section::AcrossNodes,
        symptom: "One node's pods cannot be reached after its address changed, or on nodes with \
            several interfaces.",
        evidence: "The tunnel's outer destination is not an address of the node that holds the \
            pod. It is proven if another captured node received the packet.",
        fix: "Tell the CNI's agent which interface to use, and restart it on both nodes.",
    },
    rank: Rank::Signature,
    traits: &[Trait::MayBeAstray],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        transit: Some(transit),
        ..Checks::NONE
    },
};

/// As the receiver sees it.
fn failure(case: &Case) -> Option<Finding> {
    let (_, sender, _) =
        tunnel_stale_mac::other_hosts_frame(case).filter(|(.., is_for_here)| !is_for_here)?;
    let summary = text!(
        "{sender} tunnelled the {} for {} to {}, which has no such pod.",
        case.direction(),
        case.last()?.headers.tuple.destination.ip(),
        case.node.name()
    );
    let finding = case
        .finding(&CAUSE, summary)
        .at_most(Confidence::Likely)
        .about(Subject::Address(sender));
    Some(finding.fix(advice::ANNOUNCE_AGAIN))
}

fn transit(transit: &Transit) -> Option<Finding> {
    if let Arrival::Elsewhere(other) = transit.arrival {
        let evidence = text!("It arrived at {}, which dropped it.", other.name);
        return transit
            .out
            .tunnel
            .map(|_| misdirected(transit).evidence([evidence]));
    }
    let proof = transit
        .lost_outside()
        .filter(|_| transit.is_tunnelled_to_a_stranger())?;
    let doubt = text!(
        "Unless NAT maps {} to {}, that is the fault.",
        transit.out.addressee(),
        transit.to.name
    );
    Some(
        misdirected(transit)
            .at_most(Confidence::Likely)
            .evidence([doubt, proof.sentence.clone()]),
    )
}

fn misdirected(transit: &Transit) -> Finding {
    let Transit {
        from,
        to,
        out,
        direction,
        ..
    } = transit;
    let summary = text!(
        "{} tunnelled the {direction} for {} to {}, which is not an address of {}, the node that holds it.",
        from.name,
        out.tuple.destination.ip(),
        out.addressee(),
        to.name
    );
    let is_of_the_network = |address: &&IpAddr| {
        address.is_ipv4() == out.addressee().is_ipv4()
            && !to
                .pod_subnets
                .iter()
                .any(|subnet| subnet.contains(*address))
    };
    let addresses = list(to.addresses.iter().filter(is_of_the_network));
    let finding = transit
        .finding(&CAUSE, summary)
        .about(Subject::Host(to.name.clone()))
        .on_interface(
            out.tunnel_device
                .as_ref()
                .map_or(&out.interface, |(name, _)| name),
        )
        .evidence([text!("{} has {addresses}.", to.name)]);
    finding.fix(text!(
        "{} On a node with several interfaces, tell the agent which to use (flannel's --iface, \
         Calico's IP_AUTODETECTION_METHOD).",
        advice::ANNOUNCE_AGAIN
    ))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_packet_tunnelled_to_an_address_that_the_pods_node_lacks_makes_it_likely() {
        let (mut a, b) = TestNode::tunnelled_pair();
        a.tunnel_peer = address([192, 0, 2, 99], 0);
        a.connect(CLIENT, API).leaves();
        a.verdict_with(&b)
            .assert_cause(&CAUSE, Likely)
            .about(Subject::Host("node-b".into()));
    }

    #[test]
    fn its_arrival_on_a_third_node_proves_it() {
        let (mut a, b) = TestNode::tunnelled_pair();
        let mut c = TestNode::c().tunnelled().watching(API);
        a.tunnel_peer = NODE_C;
        a.connect(CLIENT, API)
            .arrives_at(&mut c)
            .enters_the_node()
            .dropped("OTHERHOST");
        Verdict::of_captures(&[a.records(), b.records(), c.records()])
            .assert_cause(&CAUSE, Proven)
            .on_node("node-a");
    }

    #[test]
    fn one_that_is_lost_on_its_way_to_the_right_address_is_not_this() {
        let (mut a, b) = TestNode::tunnelled_pair();
        a.connect(CLIENT, API).leaves();
        a.verdict_with(&b)
            .assert_cause(&underlay_loss::CAUSE, Proven);
    }
}
