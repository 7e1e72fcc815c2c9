//! A running pod's veth is down, or off its bridge.

use std::net::IpAddr;

use tracer_model::node::{Link, Namespace, Node};
use tracer_model::record::Point;
use tracer_model::text::{Text, text};

use crate::evidence::Case;
use crate::finding::shell::words;
use crate::finding::{Cause, Change, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "pod-link-detached",
    manual: Manual {
        section: Section::Routes,
        symptom: "One pod is cut off both ways, though it runs and has its address.",
        evidence: "The node's end of its veth is down, is off the bridge that has the pod's \
            subnet, or is a port that does not forward; or that bridge is down.",
        fix: "Put the link back, and have NetworkManager or systemd-networkd leave the CNI's \
            interfaces alone. Recreating the pod works too.",
    },
    rank: Rank::Wiring,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    if case.dropping_rule().is_some() {
        return None;
    }
    let has_reached = |pod: &Namespace| {
        (exchange.request()).is_some_and(|it| {
            it.seen_at(&Point::Receive, pod.id)
                .any(|_| it.loss().is_none())
        })
    };
    let client =
        (node.holders_of(exchange.client.ip())).filter(|(pod, _)| Some(pod.id) == exchange.origin);
    let server = (node.holders_of(exchange.backend().ip())).filter(|(pod, _)| !has_reached(pod));
    let mut ends = (client.map(|it| (it, exchange.client.ip())))
        .chain(server.map(|it| (it, exchange.backend().ip())));
    ends.find_map(|((pod, port), address)| {
        // Another pod has taken its address over, so it is a leftover.
        let is_replaced = node.holders_of(address).count() > 1 && Some(pod.id) != exchange.origin;
        let (why, changes) = detachment(node, pod, port, address).filter(|_| !is_replaced)?;
        let summary = text!("{} is cut off from the node: {why}.", pod.name);
        let finding = (case.finding(&CAUSE, summary).in_pod(Some(pod)))
            .on_interface(&port.name)
            .about(Subject::Host(pod.name.clone()));
        Some(finding.changes(changes).fix(
            "Put the link back, or recreate the pod. Then have NetworkManager or systemd-networkd leave \
             the CNI's interfaces alone.",
        ))
    })
}

fn detachment(
    node: &Node,
    pod: &Namespace,
    port: &Link,
    address: IpAddr,
) -> Option<(Text, Vec<Option<Change>>)> {
    let host = &node.host;
    let bring_up = |link: &Link| Change::link_set(&link.name, &words!["up"], &words!["down"]);
    let bridge = host.bridge_of(port.index);
    if port.is_switched_off {
        // A link that goes down loses its routes, and in IPv6 its addresses too.
        let route =
            || Change::one_way(&words!["ip", "route", "replace", address, "dev", port.name]);
        let changes = match bridge {
            Some(_) => vec![bring_up(port)],
            None if address.is_ipv4() && !port.has_programs() => vec![bring_up(port), route()],
            None => Vec::new(),
        };
        return Some((text!("its veth, {}, is down", port.name), changes));
    }
    if let Some(end) = pod.link(port.peer?).filter(|end| end.is_switched_off) {
        return Some((text!("{} is down in the pod", end.name), Vec::new()));
    }
    if let Some(bridge) = bridge.filter(|bridge| bridge.is_switched_off) {
        let changes = Vec::from_iter(address.is_ipv4().then(|| bring_up(bridge)));
        return Some((text!("its bridge, {}, is down", bridge.name), changes));
    }
    if let Some((state, bridge)) = port.port_state.as_ref().zip(bridge) {
        let why = text!(
            "its veth, {}, is in state {state} on {}, and forwards nothing",
            port.name,
            bridge.name
        );
        return Some((why, Vec::new()));
    }
    let home = home_bridge(node, pod, port, address)?;
    let join = |bridge: &Link| words!["master", bridge.name];
    let back = bridge.map_or_else(|| words!["nomaster"], join);
    let has_hairpin =
        (host.links.iter()).any(|other| other.master == Some(home.index) && other.hairpin);
    let hairpin = words![
        "ip",
        "link",
        "set",
        "dev",
        port.name,
        "type",
        "bridge_slave",
        "hairpin",
        "on"
    ];
    let changes = [Change::link_set(&port.name, &join(home), &back)].into_iter();
    Some((
        text!(
            "its veth, {}, is not on {}, the bridge that has its gateway",
            port.name,
            home.name
        ),
        changes
            .chain(has_hairpin.then(|| Change::one_way(&hairpin)))
            .collect(),
    ))
}

/// The bridge that it belongs on and is not on. A route, a program or a switch may serve instead.
fn home_bridge<'a>(
    node: &'a Node,
    pod: &Namespace,
    port: &Link,
    address: IpAddr,
) -> Option<&'a Link> {
    let host = &node.host;
    let way = host.routing_link(port.index)?;
    let is_served = port.has_programs()
        || (port.master.is_some() && !way.is_bridge())
        || way.subnet_of(address).is_some()
        || host.routes.iter().any(|route| {
            route.devices.contains(&way.index) && route.destination.contains(&address)
        });
    let gateways = || pod.main_routes().filter_map(|route| route.gateway);
    let is_home = |link: &&Link| {
        link.is_bridge()
            && link.subnet_of(address).is_some()
            && gateways().any(|it| link.has_address(it))
    };
    // An idle bridge may have the same address.
    let homes = host.links.iter().filter(is_home).filter(|_| !is_served);
    homes.max_by_key(|bridge| bridge.up)
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn with_the_veth_down_of(pod: std::net::SocketAddr) -> Verdict {
        let mut node = TestNode::a();
        node.veth(pod).is_switched_off = true;
        node.connect(CLIENT, WEB).finds_no_neighbour();
        node.verdict()
    }

    #[test]
    fn the_servers_veth_being_down_proves_it() {
        with_the_veth_down_of(WEB)
            .assert_cause(&CAUSE, Proven)
            .says("ip link set dev veth11 up");
    }

    #[test]
    fn a_bystanders_is_not_blamed() {
        with_the_veth_down_of(COREDNS).assert_cause(&neighbour_unanswered::CAUSE, Likely);
    }
}
