//! The Service has rules, though for other ports.

use tracer_model::text::{Text, list, sorted_set, text};

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait};

pub static CAUSE: Cause = Cause {
    id: "service-port-undefined",
    manual: Manual {
        section: Section::OneNode,
        symptom: "The Service works on one port and not on another.",
        evidence: "Its address has rules, but for other ports or another protocol. They are \
            listed.",
        fix: "Use one of the Service's ports rather than the pods' targetPort, or add the port to \
            its spec.",
    },
    rank: Rank::Service,
    traits: &[Trait::NobodyThere],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (node, protocol, server) = (case.node, case.exchange.protocol, case.exchange.server);
    let defined: Vec<_> = node
        .service_ports_at(server.ip())
        .filter(|port| port.is_cluster_ip)
        .collect();
    // IPVS also lists the node's own addresses, for NodePorts.
    let is_the_nodes =
        (node.host.links.iter()).any(|link| link.has_address(server.ip()) && link.kind != "dummy");
    if defined.is_empty()
        || is_the_nodes
        || node.service_port(protocol, server).is_some()
        || !case.passed_untranslated()
    {
        return None;
    }
    let name = node
        .service_name(protocol, server)
        .map_or_else(|| Text::from(&server.ip()), Text::from);
    let ports = defined
        .iter()
        .map(|port| text!("{}/{}", port.address.port(), port.protocol));
    let (port, ports) = (server.port(), list(sorted_set(ports)));
    let summary = text!("Service {name} has no port {port}/{protocol}; it has {ports}.");
    let forwards_there = defined
        .iter()
        .find(|other| other.endpoints.iter().any(|one| one.port() == port));
    let hint = forwards_there
        .filter(|other| other.protocol == protocol)
        .map(|other| {
            text!(
                "{port} is the pods' targetPort, which the Service offers as port {}.",
                other.address.port()
            )
        });
    let finding = case
        .finding_by_kube_proxy(&CAUSE, summary)
        .about(Subject::Port(server))
        .evidence(hint);
    Some(finding.fix("Use one of the Service's ports, or add this one to its spec."))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_request_for_the_target_port_that_passes_untranslated_proves_it() {
        let mut node = TestNode::a();
        let target_port = port_of(WEB_SERVICE, WEB.port());
        node.connect(CLIENT, target_port).leaves();
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Port(target_port));
    }

    #[test]
    fn an_address_with_no_rules_for_any_port_is_not_this() {
        let mut node = TestNode::a();
        node.connect(CLIENT, address([10, 96, 0, 99], 80)).leaves();
        node.verdict()
            .assert_cause(&service_rules_missing::CAUSE, Possible);
    }
}
