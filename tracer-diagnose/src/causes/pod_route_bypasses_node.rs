//! A pod sends the cluster's traffic by a second interface, so it never meets the node's rules.

use tracer_model::net::{Direction, is_link_local};
use tracer_model::node::{Link, Namespace, Node};
use tracer_model::record::Point;
use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Isolation, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "pod-route-bypasses-node",
    manual: Manual {
        section: Section::Routes,
        symptom: "A pod with a second interface or a VPN reaches no Service, or cannot be reached \
            through one.",
        evidence: "The pod's route sent a request for a Service, or the reply to one that came \
            through the node, out on a link that does not lead to the node's rules: a macvlan, \
            an ipvlan, a device of its own or a tunnel.",
        fix: "Route the Service and pod ranges through the pod's first interface, in its \
            NetworkAttachmentDefinition or its VPN's settings.",
    },
    rank: Rank::Wiring,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        isolation: Some(isolation),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    let passage = *case
        .passages_in_question()
        .iter()
        .find(|it| it.query.input.is_none())?;
    let (pod, link) = (node.pod(passage.here.id)?, passage.link()?);
    if link.loopback || leads_to_the_rules(node, pod, link) {
        return None;
    }
    let (address, first) = (
        passage.destination(),
        pod.links
            .iter()
            .find(|it| leads_to_the_rules(node, pod, it)),
    );
    let direction = match Some(pod.id) == exchange.origin {
        true => Direction::Request,
        false => Direction::Reply,
    };
    let (what, is_sure) = match direction {
        Direction::Reply => {
            let came_by = exchange
                .request()?
                .seen_at(&Point::Receive, pod.id)
                .next()?
                .device;
            first.filter(|first| first.index == came_by)?;
            (text!("its reply to {address}"), exchange.is_translated())
        }
        // An ipvlan in layer 3 does pass the node's rules.
        Direction::Request if exchange.is_translated() => return None,
        Direction::Request if node.service_ports_at(address).next().is_some() => (
            text!("its request for {}", case.describe(exchange.server)),
            true,
        ),
        Direction::Request => {
            let is_the_clusters = node.service_ranges().any(|range| range.contains(&address))
                || node.kubelet_dns().contains(&address)
                || first.is_some()
                    && link.subnet_of(address).is_none()
                    && node.is_pod_address(address);
            is_the_clusters.then(|| (text!("its request for {address}"), false))?
        }
    };
    let kind = (!link.kind.is_empty()).then(|| text!(" ({})", link.kind));
    let summary = text!(
        "{} sends {what} out on {}{kind}, where it never meets the node's rules.",
        pod.name,
        link.name
    );
    let fix = match first {
        Some(first) => text!(
            "Have the pod route the Service and pod ranges through {}: add those routes to its \
             NetworkAttachmentDefinition or exempt them from its VPN, or leave the default route on {}.",
            first.name,
            first.name
        ),
        None => text!(
            "It has no other link. Give it one that leads to the node, such as the cluster's own CNI under Multus, and route the Service range through that."
        ),
    };
    let finding = (case
        .finding(&CAUSE, summary)
        .likely_unless(is_sure)
        .in_pod(Some(pod)))
    .on_interface(&link.name)
    .going(direction)
    .about(Subject::Host(pod.name.clone()))
    .evidence([text!("The way there is by {}.", passage.account())]);
    Some(finding.fix(fix))
}

/// A pod with no way to the node at all was put on another network on purpose.
fn isolation(case: &Case, _: &Finding) -> Option<Isolation> {
    let pod = case.client_pod()?;
    case.node
        .port_of(pod.id)
        .is_none()
        .then_some(Isolation::Declared)
}

/// Beside a link that does, one to a bridge with no address only leads to the wire.
fn leads_to_the_rules(node: &Node, pod: &Namespace, link: &Link) -> bool {
    let is_routed = |port: &Link| {
        let bridge = node.host.bridge_of(port.index);
        bridge.is_none_or(|bridge| {
            bridge
                .addresses
                .iter()
                .any(|own| !is_link_local(own.addr()))
        })
    };
    let mut ports = node
        .host
        .links
        .iter()
        .filter(|port| port.pod == Some(pod.id));
    match node.port_behind(pod.id, link.index) {
        Some(port) => is_routed(port) || !ports.any(is_routed),
        // A namespace that the operator named may be anything, such as another node.
        None => ports.next().is_none() && link.parent.is_none(),
    }
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn from_a_macvlan_to(server: std::net::SocketAddr) -> Verdict {
        let mut node = TestNode::a().without_ebpf();
        let pod = node.pod(CLIENT);
        let mut second = pod.links[0].clone();
        (second.index, second.name, second.parent) = (3, "net1".into(), Some(2));
        pod.links.push(second);
        pod.routes[0].devices = vec![3];
        node.connect(CLIENT, server);
        node.verdict()
    }

    #[test]
    fn a_service_is_out_of_its_reach() {
        from_a_macvlan_to(WEB_SERVICE)
            .assert_cause(&CAUSE, Likely)
            .says("net1");
    }

    #[test]
    fn any_other_address_may_be_meant_to_go_that_way() {
        from_a_macvlan_to(OUTSIDE).assert_cause(&packet_dropped::CAUSE, Possible);
    }
}
