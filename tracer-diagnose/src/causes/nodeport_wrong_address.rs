//! A NodePort was dialled on an address of the node that kube-proxy does not serve.

use tracer_model::text::{Text, list, text};

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "nodeport-wrong-address",
    manual: Manual {
        section: Section::OneNode,
        symptom: "A NodePort works on one of the node's addresses and is refused on another, \
            often loopback.",
        evidence: "The port is a known NodePort, and the address is not one that kube-proxy \
            serves.",
        fix: "Use the node's primary address, or widen nodePortAddresses in kube-proxy's \
            configuration.",
    },
    rank: Rank::Service,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (services, server) = (case.node.services(), case.exchange.server);
    let node_port = case.node.node_port(case.exchange.protocol, server)?;
    let served = services.node_port_addresses.as_ref();
    let is_served = served
        .is_none_or(|ranges| ranges.iter().any(|range| range.contains(&server.ip())))
        && (!server.ip().is_loopback() || (services.node_ports_on_loopback && server.is_ipv4()));
    if is_served || !case.passed_untranslated() {
        return None;
    }
    let summary = text!(
        "{} is a NodePort of {}, but kube-proxy does not serve NodePorts on {}.",
        server.port(),
        node_port
            .name
            .as_ref()
            .map_or(text!("a Service"), Text::from),
        server.ip()
    );
    let finding = case
        .finding(&CAUSE, summary)
        .about(Subject::Port(server))
        .evidence(served.map(|ranges| text!("It serves them on {}.", list(ranges))));
    Some(finding.fix(
        "Use the node's primary address, or add this one to nodePortAddresses in kube-proxy's \
         configuration. Only iptables mode serves loopback, and only for IPv4.",
    ))
}
