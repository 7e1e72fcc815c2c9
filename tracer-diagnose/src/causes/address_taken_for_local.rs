//! The node takes another machine's or a pod's address for one of its own.

use std::net::IpAddr;

use tracer_model::net::Direction;
use tracer_model::node::{Link, RouteQuery, Way};

use tracer_model::text::{Text, hex, text};

use super::route_missing::is_routing_function;
use crate::evidence::{Case, Passage};
use crate::finding::shell::sysctl_name;
use crate::finding::{Cause, Change, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "address-taken-for-local",
    manual: Manual {
        section: Section::Routes,
        symptom: "One other node cannot be reached since a Service was given its address, or all \
            that goes through a transparent proxy vanishes.",
        evidence: "The kernel dropped a packet because its source seemed to be the node itself, or \
            a tunnel packet for another node stayed on this one. Either a link here has that \
            address, or src_valid_mark makes the check follow a proxy's `ip rule`.",
        fix: "Take the address off that link, or out of the Service's externalIPs or load balancer. \
            For a proxy, turn src_valid_mark off.",
    },
    // What the packet then meets can look like a tunnel's own fault.
    rank: Rank::Component,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    as_a_source(case).or_else(|| as_a_tunnels_peer(case))
}

fn as_a_source(case: &Case) -> Option<Finding> {
    let (loss, dropped) = (case.loss()?, case.failed_passages().pop()?);
    let (here, source) = (dropped.here, dropped.query.tuple.source.ip());
    let link = here
        .routing_link(case.last()?.input_device)
        .filter(|link| !link.loopback)?;
    let is_set = |name| here.sysctls.in_effect(&link.name, name) > Some(0);
    // Linux has had a reason for this since 6.13.
    let is_named = loss.reason.as_deref() == Some("IP_LOCAL_SOURCE");
    let may_be_it =
        loss.reason.is_none() && (loss.function.as_deref()).is_some_and(is_routing_function);
    if !(is_named || may_be_it) || !case.is_on_the_node() || is_set("accept_local") {
        return None;
    }
    let start = |why: Text| {
        let summary = text!(
            "The node dropped the {} from {source} as one from itself: {why}.",
            case.direction()
        );
        case.finding(&CAUSE, summary).likely_unless(is_named)
    };
    if let Some(holder) = here.links.iter().find(|one| one.has_address(source)) {
        // The node's own packet may have come back to it, and the address is then rightly there.
        return (case.exchange.origin != Some(here.id) || case.direction() != Direction::Request)
            .then(|| {
                on_a_link(
                    start(text!("{} has that address", holder.name)),
                    holder,
                    source,
                )
            });
    }
    let query = RouteQuery {
        mark: loss.mark,
        ..dropped.reversed().query
    };
    let back = Passage::supposed(here, query);
    if !is_set("src_valid_mark") || back.choice.way != Way::In || back.choice.rule?.mark.is_none() {
        return None;
    }
    let paths = ["all", &link.name].map(|name| format!("net/ipv4/conf/{name}/src_valid_mark"));
    let set: Vec<_> = paths
        .iter()
        .filter(|path| here.sysctls.get(path) > Some(0))
        .collect();
    let name = sysctl_name(set.first()?);
    let why = text!(
        "{name} is 1, so the check of its source goes by its mark, {}, to a local route",
        hex(loss.mark)
    );
    let finding = start(why)
        .about(Subject::Setting(name))
        .evidence([text!("The way back is by {}.", back.account())])
        .fix("Turn src_valid_mark off, and find what sets it, such as wg-quick or Tailscale. Or set it only on their interface.")
        .changes(set.iter().map(|path| Change::sysctl(path, 0, 1)))
        .risk(Some("A VPN that routes by mark may need it, together with a strict rp_filter."));
    Some(finding)
}

fn as_a_tunnels_peer(case: &Case) -> Option<Finding> {
    let host = &case.node.host;
    let peer = case.failed_passages().iter().find_map(|passage| {
        let link = passage
            .link()
            .filter(|_| passage.here.id == host.id && passage.is_borne_out())?;
        link.remotes
            .as_ref()?
            .get(link.peer_macs.get(&passage.next_hop()?)?)
            .copied()
    })?;
    // A tunnel that is bound to a link does leave by it.
    if case
        .fate
        .packet?
        .events()
        .iter()
        .any(|event| event.tunnel.is_some())
    {
        return None;
    }
    // A tunnel that names the node's real address has a wrong peer instead.
    let is_borrowed = |link: &&Link| {
        link.addresses.contains(&peer.into()) && !host.uplinks().any(|up| up == link.index)
    };
    let holder = host.links.iter().find(is_borrowed)?;
    let summary = text!(
        "The tunnel packet for the node at {peer} never left: {} has that address here too.",
        holder.name
    );
    Some(on_a_link(case.finding(&CAUSE, summary), holder, peer))
}

fn on_a_link(finding: Finding, holder: &Link, address: IpAddr) -> Finding {
    let fix = match holder.name == "kube-ipvs0" {
        true => text!(
            "kube-proxy's IPVS mode puts every Service address there. Take {address} out of the Service's \
             externalIPs or load balancer status. Next: `kubectl get services -A | grep -wF {address}`"
        ),
        false => text!(
            "Find what puts {address} on {}, and give that another address.",
            holder.name
        ),
    };
    (finding
        .on_interface(&holder.name)
        .about(Subject::Address(address)))
    .fix(fix)
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn with_the_address_of(other: std::net::SocketAddr) -> TestNode {
        let mut node = TestNode::a();
        node.link("cni0").addresses.push(other.ip().into());
        node.watching(WEB)
    }

    #[test]
    fn the_kernels_reason_proves_it_and_its_function_does_not() {
        let mut node = with_the_address_of(NODE_B);
        node.connect(OUTSIDE, WEB)
            .with_source(NODE_B)
            .dropped("IP_LOCAL_SOURCE");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .says("cni0 has that address");
        let mut node = with_the_address_of(NODE_B);
        node.connect(OUTSIDE, WEB)
            .with_source(NODE_B)
            .dropped_in("ip_rcv_finish_core");
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn a_drop_there_of_another_source_is_not_this() {
        let mut node = with_the_address_of(NODE_B);
        node.connect(OUTSIDE, WEB).dropped_in("ip_rcv_finish_core");
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
