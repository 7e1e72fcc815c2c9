//! A pod has this hostPort, and no rule serves it.

use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "host-port-missing",
    manual: Manual {
        section: Section::OneNode,
        symptom: "A hostPort is refused, often since the firewall was reloaded.",
        evidence: "The CNI's cache says that a running pod has this hostPort, and the request \
            reached the node untranslated. Unlike kube-proxy, nothing writes those rules again.",
        fix: "Recreate the pod. If the rules still do not come, chain the portmap plugin in the \
            CNI's configuration.",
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
    let (node, server) = (case.node, case.exchange.server);
    let (mapping, pod) = node.host_port(case.exchange.protocol, server)?;
    // A drop before NAT leaves it untranslated too, and portmap does not serve `::1`.
    let is_before_nat =
        case.loss().is_some_and(|loss| loss.route_device == 0) && case.decision().is_some();
    let is_unserved = server.is_ipv6() && server.ip().is_loopback();
    if !case.passed_untranslated()
        || case.entry_to_the_node().is_none()
        || is_before_nat
        || is_unserved
    {
        return None;
    }
    let summary = text!(
        "{} has hostPort {}/{}, but no rule sends it on to {}.",
        pod.name,
        mapping.port,
        mapping.protocol,
        mapping.target
    );
    // Without a UID, the record may be that of an earlier pod at the address.
    let is_its_own = mapping.pod_uid.is_some() && pod.pod_uid.is_some()
        || pod.socket_for(mapping.protocol, mapping.target).is_some();
    let finding = (case.finding(&CAUSE, summary).likely_unless(is_its_own))
        .about(Subject::Port(server))
        .evidence([text!(
            "The CNI's cache has the mapping, and the request reached the node untranslated."
        )]);
    Some(finding.fix(
        "Recreate the pod: the rules are written only as it starts, and a firewall's reload erases them. \
         If they still do not come, the CNI's configuration lacks the portmap plugin.",
    ))
}

#[cfg(test)]
mod tests {
    use tracer_model::net::Protocol;
    use tracer_model::node::HostPort;

    use super::CAUSE;
    use crate::testing::*;

    fn refused_with_a_record_of(pod: &str) -> Verdict {
        let mut node = TestNode::a();
        node.state.host_ports.push(HostPort {
            protocol: Protocol::Tcp,
            address: None,
            port: 9443,
            target: WEB,
            pod_uid: Some(format!("uid-{pod}").into()),
        });
        node.connect(CLIENT, port_of(NODE_A, 9443))
            .delivered()
            .dropped("NO_SOCKET");
        node.verdict()
    }

    #[test]
    fn a_running_pods_record_proves_it() {
        refused_with_a_record_of("shop/web").assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn the_record_of_an_earlier_pod_at_that_address_does_not_count() {
        refused_with_a_record_of("shop/gone").assert_cause(&no_listener::CAUSE, Proven);
    }
}
