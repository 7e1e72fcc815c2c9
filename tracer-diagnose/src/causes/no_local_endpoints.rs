//! A Service with a Local traffic policy has no pod on this node.

use tracer_model::netfilter::Refusal;
use tracer_model::record::LocalPolicy;
use tracer_model::text::{list, text};

use super::no_endpoints;
use crate::evidence::{Asked, Case};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, advice};

pub static CAUSE: Cause = Cause {
    id: "no-local-endpoints",
    manual: Manual {
        section: Section::OneNode,
        symptom: "A Service times out on some nodes and works on others.",
        evidence: "kube-proxy or Cilium dropped the request, because the traffic policy is Local and \
            this node has no ready endpoint. The external policy shows only in traffic from \
            outside, which the fleet sends from another node, and --watch sees.",
        fix: "Run one of the Service's pods on this node, or set the policy to Cluster.",
    },
    rank: Rank::Service,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        api: Some(api),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    no_endpoints::refusal(case).filter(|refusal| *refusal == Refusal::NoLocalEndpoints)?;
    let exchange = case.exchange;
    let summary = text!(
        "Service {} has a Local traffic policy and no ready endpoint on this node, so {} drops it.",
        case.describe(exchange.server),
        no_endpoints::refuser(case)
    );
    let side = exchange.origin.map_or("external", |_| "internal");
    Some(no_endpoints::refused(case, &CAUSE, summary).fix(text!(
        "Run one of its pods on this node, or set its {side}TrafficPolicy to Cluster. See {}.",
        advice::describe_service(case.node.service_name(exchange.protocol, exchange.server))
    )))
}

/// Under IPVS, a node cannot tell this from a Service with no pods at all. The API can.
fn api(seen: &Finding, asked: &Asked) -> Option<Finding> {
    let LocalPolicy {
        service,
        field,
        addresses,
        entry_node,
        nodes,
    } = asked.api.facts.local_policy.as_ref()?;
    let is_about_it = match &seen.subject {
        Subject::Address(address) => addresses.contains(address),
        other => *other == Subject::Place,
    };
    let has_a_pod = nodes.contains(entry_node.as_ref().unwrap_or(asked.node));
    if seen.cause != &no_endpoints::CAUSE || !is_about_it || has_a_pod {
        return None;
    }
    let finding = Finding {
        cause: &CAUSE,
        summary: text!(
            "Service {service} has a Local traffic policy and no ready endpoint on this node, so \
             kube-proxy does not forward it."
        ),
        evidence: vec![text!(
            "The API says that its {field} is Local, and lists endpoints only on {}.",
            list(nodes)
        )],
        ..seen.clone()
    };
    Some(finding.fix(text!(
        "Run one of its pods on each node that needs it, or set its {field} to Cluster."
    )))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn kube_proxys_drop_proves_it() {
        let mut node = TestNode::a();
        node.set_no_local_endpoints(API_SERVICE);
        node.connect(CLIENT, API_SERVICE)
            .dropped_by("KUBE-SERVICES");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Address(API_SERVICE.ip()));
    }

    #[test]
    fn kube_proxys_reject_means_that_there_are_none_anywhere() {
        let mut node = TestNode::a();
        node.set_endpoints(API_SERVICE, &[]);
        node.connect(CLIENT, API_SERVICE)
            .dropped_by("KUBE-SERVICES");
        node.verdict().assert_cause(&no_endpoints::CAUSE, Proven);
    }
}
