//! Without eBPF there is only the probe's result and the node's state, so nothing is proven.

use tracer_model::net::{Direction, Hook, Tuple};
use tracer_model::netfilter::{ConntrackState, PacketFacts, Rule};
use tracer_model::record::Role;

use super::{bridge, firewall, listener, routing};
use crate::diagnose::case::Case;
use crate::diagnose::decision::Decision;
use crate::diagnose::{Cause, Finding};
use crate::journey::Outcome;

pub fn predicted(case: &Case) -> Option<Finding> {
    let exchange = Some(case.exchange).filter(|_| case.fate.outcome == Outcome::Unseen)?;
    let endpoints = case.node.endpoints(exchange.protocol, exchange.server);
    let backends = if endpoints.is_empty() {
        &[exchange.server]
    } else {
        endpoints
    };
    let finding = backends.iter().find_map(|backend| {
        let tuple = Tuple {
            source: exchange.client,
            destination: *backend,
        };
        by_a_rule(case, tuple)
            .or_else(|| by_forwarding(case, tuple))
            .or_else(|| by_the_server(case, tuple))
            .or_else(|| by_the_bridge(case, tuple))
    })?;
    Some(finding.evidence([format!(
        "The probe to {} failed; its packets could not be traced.",
        case.describe(exchange.server)
    )]))
}

fn by_a_rule(case: &Case, request: Tuple) -> Option<Finding> {
    let host = &case.node.host;
    let device = |address| {
        host.link(*host.route_to(address)?.devices.first()?)
            .map(|link| link.name.clone())
    };
    let has_counted =
        |rule: &Rule| Some(rule.packets? != case.baseline.host.rules.counter_of(rule).unwrap_or(0));
    let reply = Tuple {
        source: request.destination,
        destination: request.source,
    };
    let legs = [
        (Direction::Request, request, ConntrackState::New),
        (Direction::Reply, reply, ConntrackState::Established),
    ];
    legs.into_iter().find_map(|(direction, tuple, state)| {
        let (is_from_here, is_for_here) = (
            host.owns(tuple.source.ip()),
            host.owns(tuple.destination.ip()),
        );
        let hook = if is_from_here {
            Hook::Output
        } else if is_for_here {
            Hook::Input
        } else {
            Hook::Forward
        };
        let facts = PacketFacts {
            input: device(tuple.source.ip()).filter(|_| !is_from_here),
            output: device(tuple.destination.ip()).filter(|_| !is_for_here),
            state: Some(state),
            translated: Some(request.destination != case.exchange.server),
            ..PacketFacts::new(case.exchange.protocol, tuple)
        };
        let mut stops = host.rules.walk(hook, &facts).stops;
        stops.retain(|stop| has_counted(&stop.rule).unwrap_or(stop.certain));
        let decision = Decision::from_stops(hook, stops, has_counted)
            .filter(|decision| decision.rule.is_some())?;
        let mut finding = firewall::by_decision(case, host, &decision);
        if decision
            .rule
            .as_ref()
            .is_some_and(|rule| super::policy::is_policy_chain(&rule.table, &rule.chain))
        {
            finding.cause = Cause::NetworkPolicyDrop;
        }
        finding.summary = finding
            .summary
            .replace("the request", &format!("the {direction}"));
        finding.place.direction = Some(direction);
        Some(finding)
    })
}

fn by_forwarding(case: &Case, request: Tuple) -> Option<Finding> {
    let (node, destination) = (case.node, request.destination.ip());
    let link = node
        .host
        .routing_link(node.port_of(case.exchange.origin?)?.index)?;
    let is_bridged =
        link.subnet_of(destination).is_some() && request.destination == case.exchange.server;
    let finding = case.finding(Cause::ForwardingOff, String::new());
    routing::with_forwarding_setting(finding, node, link, destination.is_ipv6())
        .filter(|_| !is_bridged && !node.host.owns(destination))
}

fn by_the_server(case: &Case, request: Tuple) -> Option<Finding> {
    let server = case
        .node
        .pod_at(request.destination.ip())
        .filter(|pod| pod.sockets.is_some())?;
    let is_closed = server
        .socket_for(case.exchange.protocol, request.destination)
        .is_none();
    is_closed.then(|| listener::nothing_listens(case, server, request.destination))
}

fn by_the_bridge(case: &Case, request: Tuple) -> Option<Finding> {
    let (node, backend) = (case.node, request.destination);
    let shared = node.bridge_of_pod(case.exchange.origin?)?;
    let is_beside = node.bridge_of_pod(node.pod_at(backend.ip())?.id)?.index == shared.index;
    let answers_directly = case
        .with_role(Role::Endpoint)
        .any(|probe| probe.server == backend && case.succeeded(probe));
    let mut finding = case.finding(Cause::BridgeNetfilterOff, String::new());
    finding.place.direction = Some(Direction::Reply);
    let finding =
        bridge::with_the_setting(finding, node, shared, request.source.ip(), backend.ip())?;
    (is_beside && answers_directly && backend != case.exchange.server)
        .then(|| finding.evidence([format!("Asked directly, {backend} answers.")]))
}
