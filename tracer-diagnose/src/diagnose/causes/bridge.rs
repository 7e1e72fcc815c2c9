//! Pods that share a bridge.

use std::net::{IpAddr, SocketAddr};

use tracer_model::net::{Direction, Hook, Protocol, Tuple};
use tracer_model::netfilter::{ConntrackState, PacketFacts, Stop};
use tracer_model::node::{BridgeNetfilter, Link, Node};
use tracer_model::record::{LossKind, Point, Role};

use crate::diagnose::case::Case;
use crate::diagnose::shell::{Change, sysctl_name};
use crate::diagnose::{Cause, Finding};
use crate::journey::Outcome;

pub fn netfilter_off(case: &Case) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    let reply = case
        .fate
        .packet
        .filter(|_| case.fate.outcome == Outcome::Misaddressed)?;
    let came_in = reply.seen_at(&Point::Receive, node.host.id).next()?;
    let went_out = reply.seen_at(&Point::Transmit, node.host.id).next_back()?;
    let bridge = node.host.bridge_of(came_in.device)?;
    let was_only_bridged = node.host.bridge_of(went_out.device)?.index == bridge.index
        && went_out.conntrack.is_none()
        && went_out.headers.tuple.source == exchange.backend();
    let (client, backend) = (exchange.client.ip(), exchange.backend());
    let finding = case.finding(Cause::BridgeNetfilterOff, String::new());
    let evidence = format!(
        "{} asked {} and the reply came from {}, so it was thrown away.",
        case.client_name(),
        case.describe(exchange.server),
        case.describe(backend)
    );
    let is_direct_fine = case
        .with_role(Role::Endpoint)
        .any(|probe| probe.server == backend && case.succeeded(probe));
    let control = is_direct_fine.then(|| format!("Asked directly, {backend} answers."));
    was_only_bridged
        .then(|| with_the_setting(finding, node, bridge, client, backend.ip()))?
        .map(|finding| finding.evidence([evidence]).evidence(control))
}

/// From the settings alone: a pod on a bridge that also has one of a Service's endpoints.
pub fn netfilter_off_on(node: &Node) -> Option<Finding> {
    let endpoints = node
        .services()
        .ports
        .iter()
        .flat_map(|port| port.endpoints.iter().map(move |one| (port, one)));
    endpoints.into_iter().find_map(|(service, endpoint)| {
        let server = node.pod_at(endpoint.ip())?;
        let bridge = node.bridge_of_pod(server.id)?;
        let subnet = bridge.subnet_of(endpoint.ip())?;
        let others = node.pods.iter().filter(|pod| pod.id != server.id);
        let client = others
            .flat_map(|pod| pod.addresses())
            .find(|address| subnet.contains(address))?;
        let finding = Finding::on_node(node, Cause::BridgeNetfilterOff, String::new());
        let name = service
            .name
            .clone()
            .unwrap_or_else(|| service.address.to_string());
        let evidence = format!(
            "{} is on {} and serves {name}, which its neighbours there cannot use.",
            server.name, bridge.name
        );
        Some(with_the_setting(finding, node, bridge, client, endpoint.ip())?.evidence([evidence]))
    })
}

/// Completes the finding, unless bridge netfilter is on.
pub fn with_the_setting(
    finding: Finding,
    node: &Node,
    bridge: &Link,
    client: IpAddr,
    backend: IpAddr,
) -> Option<Finding> {
    let sysctl = Node::bridge_sysctl(client.is_ipv6());
    let (name, switch_on) = (sysctl_name(sysctl), Change::sysctl(sysctl, 1, 0));
    let (state, mut changes) = match node.bridge_netfilter(bridge, client.is_ipv6()) {
        BridgeNetfilter::On => return None,
        BridgeNetfilter::SwitchedOff => (format!("{name} is 0"), vec![switch_on]),
        BridgeNetfilter::NotLoaded => {
            // `modprobe -r` would unload `bridge` as well, and so delete every bridge.
            let load = Change::new(&["modprobe", "br_netfilter"], &["rmmod", "br_netfilter"]);
            (
                "br_netfilter is not loaded".to_owned(),
                vec![load, switch_on],
            )
        }
    };
    let mut risk = None;
    if let Some(stop) = would_cut_off(node, bridge, client, backend) {
        let allow = super::firewall_fix::accept_within_bridge(node, &stop.rule, &bridge.name);
        risk = Some(format!(
            "Bridged packets will now meet the forward hook, where `{}` in chain {} would cut off pods \
             that reach each other today. {}",
            stop.rule.text,
            stop.rule.chain,
            if allow.is_some() {
                "The first command accepts them."
            } else {
                "Allow them there first."
            }
        ));
        changes = if allow.is_some() {
            [vec![allow], changes].concat()
        } else {
            Vec::new()
        };
    }
    let summary = format!(
        "Replies between pods on bridge {} skip netfilter, because {state}.",
        bridge.name
    );
    let fix = format!(
        "Send bridged packets through netfilter. To keep that after a reboot, put `br_netfilter` in \
         /etc/modules-load.d/k8s.conf and `{name} = 1` in /etc/sysctl.d/k8s.conf."
    );
    Some(
        Finding { summary, ..finding }
            .outside_pods()
            .on_interface(&bridge.name)
            .fix(fix)
            .changes(changes)
            .risk(risk),
    )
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

pub fn hairpin_off(case: &Case) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    let pod = node
        .pod(exchange.origin?)
        .filter(|pod| exchange.is_translated() && pod.owns(exchange.backend().ip()))?;
    let (port, bridge) = (node.port_of(pod.id)?, node.bridge_of_pod(pod.id)?);
    let died_on_the_bridge = case.is_on_the_node()
        && case.direction() == Direction::Request
        && (case.lost_to(LossKind::Other) || case.fate.outcome == Outcome::Vanished)
        && case
            .link()
            .is_some_and(|link| [port.index, bridge.index].contains(&link.index));
    if port.hairpin || !died_on_the_bridge {
        return None;
    }
    let summary = format!(
        "{} was sent back to itself by {}, and bridge {} does not return a packet to the port it came from.",
        pod.name,
        case.describe(exchange.server),
        bridge.name
    );
    let set = |state| {
        [
            "ip",
            "link",
            "set",
            "dev",
            &port.name,
            "type",
            "bridge_slave",
            "hairpin",
            state,
        ]
    };
    let finding = case
        .finding(Cause::HairpinOff, summary)
        .likely_unless(case.loss().is_some())
        .on_interface(&port.name)
        .evidence([format!("Hairpin mode is off on {}.", port.name)])
        .fix("Turn on hairpin mode for the pod's port. For new pods, set `\"hairpinMode\": true` in the bridge's CNI configuration.")
        .changes([Change::new(&set("on"), &set("off"))]);
    Some(finding)
}
