//! A rule that is not the Service's translated its address, so something else got the request.

use tracer_model::netfilter::{Step, belongs_to_a_service};
use tracer_model::node::Node;
use tracer_model::text::{list, text};

use crate::evidence::entry_rules::is_for_a_host_port;
use crate::evidence::{Case, Owner};
use crate::finding::{Cause, Checks, DecidingRule, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "service-hijacked",
    manual: Manual {
        section: Section::OneNode,
        symptom: "A Service gives another application's answers, or none, from one node.",
        evidence: "A rule ahead of kube-proxy's, often a hostPort's, sent the request to an \
            address that is none of the Service's endpoints. A DNS cache that answers rightly, and \
            a pod that passes a load balancer's address on, are not this.",
        fix: "Narrow that rule. Give a hostPort a hostIP, or another port.",
    },
    rank: Rank::Wiring,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        reply: Some(reply),
        ..Checks::NONE
    },
};

fn reply(case: &Case) -> Option<Finding> {
    let is_a_good_cache = case.exchange.is_dns() && case.is_served();
    (!is_a_good_cache).then(|| failure(case))?
}

fn failure(case: &Case) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    let (protocol, server, backend) = (exchange.protocol, exchange.server, exchange.backend());
    let endpoints = node.endpoints(protocol, server);
    let is_listed = |node: &Node| {
        node.endpoints(protocol, server)
            .iter()
            .any(|one| one.ip() == backend.ip())
    };
    let port = node.service_port(protocol, server);
    let is_a_service = port.is_some() || node.node_port(protocol, server).is_some();
    if !is_a_service || !exchange.is_translated() || is_listed(node) || is_listed(case.baseline) {
        return None;
    }
    let rule =
        (case.translating_rule()).filter(|rule| !belongs_to_a_service(&rule.table, &rule.chain))?;
    // k3s serves a load balancer's address by a hostPort, in a pod that translates it again.
    let taker = node.pod_at(backend.ip());
    let passes_it_on = taker.is_some_and(|pod| {
        let mut steps = pod.rules.entries().flat_map(|entry| &entry.steps);
        steps.any(|step| matches!(step, Step::Dnat(_)))
    });
    if passes_it_on && port.is_some_and(|port| !port.is_cluster_ip) {
        return None;
    }
    let is_a_host_port = is_for_a_host_port(&rule);
    let summary = text!(
        "{} sent the request for {} to {}, which is none of its endpoints.",
        if is_a_host_port {
            "A hostPort's rule"
        } else {
            "A rule that is not kube-proxy's"
        },
        case.describe(server),
        case.describe(backend)
    );
    let link = node
        .host
        .links
        .iter()
        .find(|link| link.has_address(server.ip()));
    let why_local = (is_a_host_port && node.host.takes_as_its_own(server.ip())).then(|| {
        text!(
            "A hostPort takes every address of the node's own, and {} is one{}.",
            server.ip(),
            link.map_or(text!(", by a local route"), |link| text!(
                ", on {}", link.name
            ))
        )
    });
    let fix = match (is_a_host_port, Owner::of_chain(&rule.table, &rule.chain)) {
        (true, _) => text!(
            "Give the hostPort of {} a hostIP, or another port. If that pod is gone, its rule was left behind: remove it.",
            taker.map_or(text!("{}", backend.ip()), |pod| text!("{}", pod.name))
        ),
        (false, Some(owner)) => text!(
            "The rule is probably {}'s: have that leave the Service range alone.",
            owner.name()
        ),
        (false, None) => text!("Make the rule leave the Service range alone, where it is defined."),
    };
    let mut finding = (case.finding(&CAUSE, summary).in_pod(None))
        .about(Subject::Port(server))
        .evidence([text!("The Service's endpoints: {}.", list(endpoints))])
        .evidence(why_local);
    finding.rule = Some(DecidingRule::new(&rule, true));
    Some(finding.fix(fix))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn answered_by(target: std::net::SocketAddr) -> Verdict {
        let mut node = TestNode::a();
        node.translating_chain("CNI-DN-1", WEB_SERVICE, target);
        node.connect(CLIENT, WEB_SERVICE)
            .translated_to(target)
            .answered();
        node.verdict()
    }

    #[test]
    fn an_answer_from_a_pod_that_is_no_endpoint_is_not_healthy() {
        answered_by(port_of(COREDNS, 8181)).assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn another_rule_that_leads_to_an_endpoint_does_no_harm() {
        answered_by(WEB).assert_healthy();
    }
}
