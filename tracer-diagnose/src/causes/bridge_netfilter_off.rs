//! Pods share a bridge that does not call netfilter, so a reply is never translated back.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use tracer_model::net::{Direction, Hook, Protocol, Tuple, is_link_local};
use tracer_model::netfilter::{ConntrackState, PacketFacts, Stop};
use tracer_model::node::{BridgeNetfilter, Link, Node};
use tracer_model::record::Point;
use tracer_model::text::{Text, sorted_set, text};

use crate::evidence::Case;
use crate::finding::accept_rule::accept_within_bridge;
use crate::finding::shell::{Change, sysctl_name, words};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Trait};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "bridge-netfilter-off",
    manual: Manual {
        section: Section::OneNode,
        symptom: "A Service fails only when the client and the chosen backend are on the same \
            node. DNS times out for some pods, or for some of the time.",
        evidence: "The request was translated to a pod on the same bridge. The reply crossed the \
            bridge without meeting conntrack, and reached the client from the pod's address \
            instead of the Service's. The finding says whether br_netfilter is not loaded or its \
            sysctl is 0.",
        fix: "Load br_netfilter and set net.bridge.bridge-nf-call-iptables (or -ip6tables) to 1. \
            Bridged packets then meet the forward hook, so if that would drop them, nettrace \
            first prints a rule that accepts them.",
    },
    rank: Rank::Signature,
    traits: &[Trait::BySetting],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        untraced: Some(untraced),
        node: Some(node),
        node_note: Some(note),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    let reply = case
        .fate
        .packet
        .filter(|_| case.fate.outcome == Outcome::Misaddressed)?;
    let came_in = reply.seen_at(&Point::Receive, node.host.id).next()?;
    let went_out = reply.seen_at(&Point::Transmit, node.host.id).next_back()?;
    let (bridge, backend) = (node.host.bridge_of(came_in.device)?, exchange.backend());
    let was_only_bridged = node.host.bridge_of(went_out.device)?.index == bridge.index
        && went_out.conntrack.is_none()
        && went_out.headers.tuple.source == backend;
    let ends = Some((exchange.client.ip(), backend.ip())).filter(|_| was_only_bridged)?;
    let finding = unless_it_is_on(node, bridge, ends, |summary| case.finding(&CAUSE, summary))?;
    let evidence = text!(
        "{} asked {} and the reply came from {}, so it was thrown away.",
        case.client_name(),
        case.describe(exchange.server),
        case.describe(backend)
    );
    Some(
        finding
            .evidence([evidence])
            .evidence(direct_answer(case, backend)),
    )
}

fn untraced(case: &Case, request: Tuple) -> Option<Finding> {
    let (node, backend) = (case.node, request.destination);
    let bridge = node.bridge_of_pod(case.exchange.origin?)?;
    let is_beside = node.bridge_of_pod(node.pod_at(backend.ip())?.id)?.index == bridge.index;
    let control =
        direct_answer(case, backend).filter(|_| is_beside && backend != case.exchange.server)?;
    let ends = (request.source.ip(), backend.ip());
    let finding = unless_it_is_on(node, bridge, ends, |summary| case.finding(&CAUSE, summary))?;
    Some(finding.going(Direction::Reply).evidence([control]))
}

/// A pod on a bridge that also has one of a Service's endpoints.
fn node(node: &Node) -> Option<Finding> {
    let local = sorted_set(node.pods.iter().flat_map(|pod| pod.addresses()));
    let ports = node.services().ports.iter();
    let mut endpoints =
        ports.flat_map(|port| port.endpoints.iter().map(move |one| (port, one.ip())));
    endpoints.find_map(|(service, endpoint)| {
        let server = node.pod_at(*local.get(&endpoint)?)?;
        let bridge = node.bridge_of_pod(server.id)?;
        let subnet = bridge.subnet_of(endpoint)?;
        let others = node.pods.iter().filter(|pod| pod.id != server.id);
        let client = others
            .flat_map(|pod| pod.addresses())
            .find(|address| subnet.contains(address))?;
        let name = (service.name.as_ref()).map_or_else(|| Text::from(&service.address), Text::from);
        let evidence = text!(
            "{} is on {} and serves {name}, which its neighbours there cannot use.",
            server.name,
            bridge.name
        );
        let start = |summary| Finding::on_node(node, &CAUSE, summary);
        Some(unless_it_is_on(node, bridge, (client, endpoint), start)?.evidence([evidence]))
    })
}

pub(crate) fn note(node: &Node) -> Option<Text> {
    let is_off = |bridge: &&Link| {
        let addresses = bridge.addresses.iter().map(IpNet::addr);
        let mut used = addresses.filter(|address| !is_link_local(*address));
        used.any(|address| node.bridge_netfilter(bridge, address.is_ipv6()) != BridgeNetfilter::On)
    };
    let bridge = node
        .pod_bridges()
        .find(is_off)
        .filter(|_| self::node(node).is_none())?;
    Some(text!(
        "Bridge netfilter is off. A Service will fail once one of its pods shares {} with a client.",
        bridge.name
    ))
}

fn direct_answer(case: &Case, backend: SocketAddr) -> Option<Text> {
    case.answers_directly(backend)
        .then(|| text!("Asked directly, {backend} answers."))
}

fn unless_it_is_on(
    node: &Node,
    bridge: &Link,
    (client, backend): (IpAddr, IpAddr),
    start: impl FnOnce(Text) -> Finding,
) -> Option<Finding> {
    let sysctl = Node::bridge_sysctl(client.is_ipv6());
    let (name, switch_on) = (sysctl_name(sysctl), Change::sysctl(sysctl, 1, 0));
    let (state, mut changes) = match node.bridge_netfilter(bridge, client.is_ipv6()) {
        BridgeNetfilter::On => return None,
        BridgeNetfilter::SwitchedOff => (text!("{name} is 0"), vec![switch_on]),
        BridgeNetfilter::NotLoaded => {
            // `modprobe -r` would unload `bridge` as well, and so delete every bridge.
            let load = Change::new(
                &words!["modprobe", "br_netfilter"],
                &words!["rmmod", "br_netfilter"],
            );
            (text!("br_netfilter is not loaded"), vec![load, switch_on])
        }
    };
    let risk = would_cut_off(node, bridge, client, backend).map(|Stop { rule, .. }| {
        let remedy = match accept_within_bridge(node, &rule, &bridge.name) {
            Some(allow) => {
                changes.insert(0, Some(allow));
                "The first command accepts them."
            }
            None => {
                changes.clear();
                "Allow them there first."
            }
        };
        text!(
            "Bridged packets will now meet the forward hook, where `{}` in chain {} would cut off pods \
             that reach each other today. {remedy}",
            rule.text, rule.chain
        )
    });
    let summary = text!(
        "Replies between pods on bridge {} skip netfilter, because {state}.",
        bridge.name
    );
    let fix = text!(
        "Send bridged packets through netfilter. To keep that after a reboot, put `br_netfilter` in \
         /etc/modules-load.d/k8s.conf and `{name} = 1` in /etc/sysctl.d/k8s.conf."
    );
    let finding = start(summary).in_pod(None).on_interface(&bridge.name);
    Some(finding.fix(fix).changes(changes).risk(risk))
}

/// What a new connection between two pods would run into, once the bridge calls netfilter.
fn would_cut_off(node: &Node, bridge: &Link, client: IpAddr, server: IpAddr) -> Option<Stop> {
    let tuple = Tuple {
        source: SocketAddr::new(client, 40000),
        destination: SocketAddr::new(server, 8080),
    };
    let port = |address| Some(node.port_of(node.pod_at(address)?.id)?.name.clone());
    let facts = PacketFacts {
        input: Some(bridge.name.clone()),
        output: Some(bridge.name.clone()),
        bridge_input: port(client),
        bridge_output: port(server),
        mark: Some(0),
        state: Some(ConntrackState::New),
        translated: Some(false),
        ..PacketFacts::new(Protocol::Tcp, tuple)
    };
    let stops = node.host.rules.walk(Hook::Forward, &facts).stops;
    stops
        .into_iter()
        .find(|stop| stop.certain || stop.rule.position.is_none())
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    const SWITCH: &str = "net/bridge/bridge-nf-call-iptables";

    #[test]
    fn a_reply_that_crosses_the_bridge_untranslated_proves_it() {
        let mut node = TestNode::a();
        node.sysctl(SWITCH, 0);
        node.query(CLIENT, DNS_SERVICE)
            .translated_to(COREDNS)
            .replied()
            .untracked()
            .delivered();
        node.verdict().assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn an_untranslated_reply_is_not_this_while_the_bridge_calls_netfilter() {
        let mut node = TestNode::a();
        node.query(CLIENT, DNS_SERVICE)
            .translated_to(COREDNS)
            .replied()
            .untracked()
            .delivered();
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }

    #[test]
    fn without_ebpf_an_endpoint_that_answers_only_directly_makes_it_likely() {
        let mut node = TestNode::a().without_ebpf();
        node.sysctl(SWITCH, 0);
        node.query(CLIENT, DNS_SERVICE);
        node.query(CLIENT, COREDNS).role(Role::Endpoint).answered();
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn the_setting_alone_makes_it_likely() {
        let mut node = TestNode::a();
        node.sysctl(SWITCH, 0);
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn routed_pods_do_not_need_the_setting() {
        let mut node = TestNode::a().routed();
        node.sysctl(SWITCH, 0);
        node.verdict().assert_healthy();
    }
}
