//! A tunnel packet arrived, and this node would not take it.

use tracer_model::net::Protocol;
use tracer_model::record::LossKind;

use crate::diagnose::case::Case;
use crate::diagnose::{Cause, Confidence, Finding};

pub const ANNOUNCE_AGAIN: &str = "The CNI's agents tell each other their tunnels' addresses. \
    Restart the agent on both nodes, so that it announces and learns them again.";

/// It was unwrapped, and the frame inside was for another MAC address.
pub fn other_hosts_frame(case: &Case) -> Option<Finding> {
    let (node, packet) = (case.node, case.fate.packet?);
    let link = case.link().filter(|link| link.is_tunnel())?;
    let outer = packet.first().tunnel?;
    if !case.lost_to(LossKind::OtherHost) || !case.is_on_the_node() {
        return None;
    }
    let (sender, destination) = (
        outer.source.ip(),
        packet.last().headers.tuple.destination.ip(),
    );
    let is_for_here = node.namespaces().any(|one| one.owns(destination))
        || node
            .local_pod_subnets()
            .any(|subnet| subnet.contains(&destination));
    let (direction, name) = (case.direction(), node.name());
    if !is_for_here {
        let summary = format!(
            "{sender} tunnelled the {direction} for {destination} to {name}, which has no such pod."
        );
        let finding = case.finding(Cause::TunnelWrongPeer, summary);
        return Some(
            finding
                .at_most(Confidence::Likely)
                .about(sender)
                .fix(ANNOUNCE_AGAIN),
        );
    }
    let summary = format!(
        "{name} unwrapped the {direction} from {sender}, then discarded it: the frame inside was \
         not for the MAC address of {}.",
        link.name
    );
    let own = link
        .mac
        .iter()
        .map(|mac| format!("{} on {name} has {mac}.", link.name));
    let finding = case
        .finding(Cause::TunnelStaleMac, summary)
        .likely_unless(case.loss()?.reason.is_some())
        .about(name)
        .evidence(own);
    Some(finding.fix(format!(
        "{ANNOUNCE_AGAIN} If the address changes again, udev is replacing it: give {} a .link file \
         with MACAddressPolicy=none.",
        link.name
    )))
}

pub fn bad_checksum(case: &Case) -> Option<Finding> {
    let outer = case.last()?.tunnel?;
    let (loss, name, direction) = (case.loss()?, case.node.name(), case.direction());
    let was_told = loss.reason.as_deref() == Some("UDP_CSUM");
    // With no reason, UDP's drops pass for a full or a missing socket. But this one is there, and
    // a tunnel's socket queues nothing.
    let here = case.here()?;
    let mut tunnels = here.links.iter().filter_map(|link| link.tunnel);
    let is_inferred = loss.reason.is_none()
        && matches!(loss.kind(), LossKind::SocketFull | LossKind::NoSocket)
        && tunnels.any(|tunnel| tunnel.port == outer.destination.port())
        && here.socket_for(Protocol::Udp, outer.destination).is_some();
    if !was_told && !is_inferred {
        return None;
    }
    let sender = outer.source.ip();
    let because = if was_told {
        "because"
    } else {
        "most likely because"
    };
    let summary = format!(
        "{name} dropped the tunnel packet carrying the {direction}, {because} its outer UDP \
         checksum was wrong."
    );
    let inference = is_inferred.then(|| {
        format!(
            "It was dropped {loss}, with no reason given. Little but a checksum or an IPsec policy \
             stops a tunnel packet there; `nstat -az | grep InCsumErrors` on {name} counts the first."
        )
    });
    let finding = case
        .finding(Cause::TunnelBadChecksum, summary)
        .likely_unless(was_told)
        .about(sender)
        .evidence([format!("The packet was {outer}.")])
        .evidence(inference);
    Some(finding.fix(format!(
        "This is usually checksum offload on the sender. On the node at {sender}, run \
         `ethtool -K DEVICE tx-checksum-ip-generic off` for its tunnel device. If that does not \
         help, something between the nodes alters the packets."
    )))
}
