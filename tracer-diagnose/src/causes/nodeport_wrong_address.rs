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

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_node_port_that_is_refused_on_loopback_proves_it() {
        let mut node = TestNode::a();
        let on_loopback = address([127, 0, 0, 1], NODE_PORT);
        node.connect(NODE_A, on_loopback)
            .delivered()
            .dropped("NO_SOCKET");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Port(on_loopback));
    }

    #[test]
    fn a_port_that_no_service_has_is_just_closed() {
        let mut node = TestNode::a();
        node.connect(NODE_A, address([127, 0, 0, 1], NODE_PORT + 1))
            .delivered()
            .dropped("NO_SOCKET");
        node.verdict().assert_cause(&no_listener::CAUSE, Proven);
    }

    #[test]
    fn a_failure_on_an_address_that_is_served_is_not_this() {
        let mut node = TestNode::a();
        node.connect(CLIENT, port_of(NODE_A, NODE_PORT))
            .dropped("CPU_BACKLOG");
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
