//! The node does not route for its pods.

use tracer_model::net::Tuple;
use tracer_model::node::{Link, Node};
use tracer_model::record::LossKind;
use tracer_model::text::{Text, text};

use crate::evidence::Case;
use crate::finding::shell::{Change, sysctl_name};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait};

pub static CAUSE: Cause = Cause {
    id: "forwarding-off",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Pods reach the node, and nothing beyond it.",
        evidence: "Routing refused the packet before the forward hook, and forwarding is off for \
            the node or for that interface.",
        fix: "Turn the sysctl on, and remove whatever turns it off. For IPv6, a node that learns \
            its routes from advertisements needs accept_ra=2 first.",
    },
    rank: Rank::Routing,
    traits: &[Trait::BySetting],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        untraced: Some(untraced),
        node: Some(node),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (host, event) = (
        &case.node.host,
        case.last().filter(|_| case.is_on_the_node())?,
    );
    let destination = event.outermost().destination.ip();
    // Bridge netfilter does its own route look-up after DNAT, and gives no reason.
    let is_in_bridge = (case.loss()?.function.as_deref())
        .is_some_and(|name| name.starts_with("br_nf_pre_routing_finish"));
    if !(case.lost_to(LossKind::NotForwarded) || is_in_bridge) || host.owns(destination) {
        return None;
    }
    let link = host.routing_link(event.input_device)?;
    unless_it_forwards(case.node, link, destination.is_ipv6(), |summary| {
        case.finding(&CAUSE, summary)
    })
}

fn untraced(case: &Case, request: Tuple) -> Option<Finding> {
    let (node, destination) = (case.node, request.destination.ip());
    let link = node
        .host
        .routing_link(node.port_of(case.exchange.origin?)?.index)?;
    let is_bridged =
        link.subnet_of(destination).is_some() && request.destination == case.exchange.server;
    unless_it_forwards(node, link, destination.is_ipv6(), |summary| {
        case.finding(&CAUSE, summary)
    })
    .filter(|_| !is_bridged && !node.host.owns(destination))
}

fn node(node: &Node) -> Option<Finding> {
    node.pods.iter().find_map(|pod| {
        // An eBPF datapath can forward without the kernel's routing.
        let port = node.port_of(pod.id).filter(|port| !port.has_programs())?;
        let link = node.host.routing_link(port.index)?;
        let start = |summary| Finding::on_node(node, &CAUSE, summary);
        (pod.routable_addresses())
            .find_map(|address| unless_it_forwards(node, link, address.is_ipv6(), start))
    })
}

fn unless_it_forwards(
    node: &Node,
    link: &Link,
    ipv6: bool,
    start: impl FnOnce(Text) -> Finding,
) -> Option<Finding> {
    let sysctls = &node.host.sysctls;
    let own = format!("net/ipv4/conf/{}/forwarding", link.name);
    let path = match ipv6 {
        true => "net/ipv6/conf/all/forwarding",
        false if sysctls.get(&own)? != 0 => return None,
        false if sysctls.get("net/ipv4/ip_forward")? == 0 => "net/ipv4/ip_forward",
        false => &own,
    };
    let name = (sysctls.get(path)? == 0).then(|| sysctl_name(path))?;
    let summary = text!(
        "The node does not forward packets from {}, because {name} is 0.",
        link.name
    );
    let relies_on_advertisements = ipv6 && node.host.routes.iter().any(|route| route.advertised);
    let risk = relies_on_advertisements.then_some(
        "A forwarding node ignores router advertisements, and this one's routes come from them. Set \
         accept_ra to 2 on the uplink first.",
    );
    let fix = text!(
        "Turn forwarding on. To keep that, put `{name} = 1` in /etc/sysctl.d/k8s.conf, and remove whatever sets it to 0."
    );
    let finding = start(summary)
        .about(Subject::Setting(name))
        .on_interface(&link.name);
    Some(
        finding
            .fix(fix)
            .changes([Change::sysctl(path, 1, 0)])
            .risk(risk),
    )
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_packet_that_routing_refuses_while_the_sysctl_is_off_proves_it() {
        let mut node = TestNode::a();
        node.set_forwarding(0);
        node.connect(CLIENT, API).dropped("IP_INADDRERRORS");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Setting("net.ipv4.ip_forward".into()));
    }

    #[test]
    fn one_interface_can_have_it_off() {
        let mut node = TestNode::a();
        node.sysctl("net/ipv4/conf/cni0/forwarding", 0);
        node.verdict()
            .assert_cause(&CAUSE, Likely)
            .about(Subject::Setting("net.ipv4.conf.cni0.forwarding".into()));
    }

    #[test]
    fn the_same_drop_on_a_node_that_forwards_is_not_this() {
        let mut node = TestNode::a();
        node.connect(CLIENT, API).dropped("IP_INADDRERRORS");
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
