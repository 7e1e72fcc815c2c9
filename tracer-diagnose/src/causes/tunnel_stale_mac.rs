//! A tunnel packet was unwrapped, and the frame inside was for the MAC address that the device had.

use std::net::IpAddr;

use tracer_model::node::Link;
use tracer_model::record::LossKind;
use tracer_model::text::{Text, text};

use crate::evidence::{Case, NodeSummary};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, advice};
use crate::journey::Visit;

pub static CAUSE: Cause = Cause {
    id: "tunnel-stale-mac",
    manual: Manual {
        section: Section::AcrossNodes,
        symptom: "One node's pods cannot be reached after that node restarted.",
        evidence: "The receiver unwrapped the packet, then discarded the frame inside as another \
            host's. Both MAC addresses are given.",
        fix: "Restart the CNI's agent on both nodes. If udev replaces the address, give the \
            tunnel device a .link file with MACAddressPolicy=none.",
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
    let (link, sender, _) = other_hosts_frame(case).filter(|(.., is_for_here)| *is_for_here)?;
    let (node, device) = (case.node.name(), &link.name);
    let summary = text!(
        "{node} unwrapped the {} from {sender}, then discarded it: the frame inside was not for the \
         MAC address of {device}.",
        case.direction()
    );
    let finding = case
        .finding(&CAUSE, summary)
        .likely_unless(case.loss()?.reason.is_some())
        .about(Subject::Host(node.clone()))
        .evidence(
            link.mac
                .iter()
                .map(|mac| text!("{device} on {node} has {mac}.")),
        );
    Some(finding.fix(text!(
        "{} If the address changes again, udev is replacing it: give {device} a .link file with MACAddressPolicy=none.",
        advice::ANNOUNCE_AGAIN
    )))
}

/// The tunnel that discarded the frame, who sent it, and whether it was for an address on this node.
pub(super) fn other_hosts_frame<'a>(case: &Case<'a>) -> Option<(&'a Link, IpAddr, bool)> {
    let (node, packet) = (case.node, case.fate.packet?);
    let (link, outer) = (
        case.link().filter(|link| link.is_tunnel())?,
        packet.first().tunnel?,
    );
    let destination = packet.last().headers.tuple.destination.ip();
    let is_for_here = node.namespaces().any(|one| one.owns(destination))
        || node
            .local_pod_subnets()
            .any(|subnet| subnet.contains(&destination));
    (case.lost_to(LossKind::OtherHost) && case.is_on_the_node()).then_some((
        link,
        outer.source.ip(),
        is_for_here,
    ))
}

/// The other of the two addresses, which only the sender's capture has.
pub(crate) fn senders_view(finding: &Finding, sender: &NodeSummary, visit: &Visit) -> Option<Text> {
    let (_, mac) = visit.request_out.as_ref()?.tunnel_device.as_ref()?;
    let mac = mac.as_ref().filter(|_| finding.cause == &CAUSE)?;
    Some(text!("{} addresses it as {mac}.", sender.name))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_frame_for_a_pod_here_that_the_tunnel_takes_for_another_hosts_proves_it() {
        let (mut a, mut b) = TestNode::tunnelled_pair();
        a.connect(CLIENT, API)
            .arrives_at(&mut b)
            .enters_the_node()
            .dropped("OTHERHOST");
        a.verdict_with(&b)
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Host("node-b".into()));
    }

    #[test]
    fn a_frame_that_the_pod_itself_discards_is_not_this() {
        let (mut a, mut b) = TestNode::tunnelled_pair();
        a.connect(CLIENT, API)
            .arrives_at(&mut b)
            .delivered()
            .dropped("OTHERHOST");
        a.verdict_with(&b)
            .assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
