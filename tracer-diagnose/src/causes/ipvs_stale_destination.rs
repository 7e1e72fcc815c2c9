//! IPVS keeps a UDP flow on a server that its Service no longer has.

use tracer_model::netfilter::Pin;
use tracer_model::node::{Namespace, Node};

use super::{conntrack_stale, endpoint_unreachable, no_listener};
use crate::evidence::{Case, ProbeRun, flows};
use crate::finding::shell::Change;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section};

pub static CAUSE: Cause = Cause {
    id: "ipvs-stale-destination",
    manual: Manual {
        section: Section::OneNode,
        symptom: "In IPVS mode, a UDP client keeps failing for minutes after a rollout.",
        evidence: "The flow of an open socket belongs to a deleted server while \
            expire_nodest_conn is 0, or to a dead one that is kept at weight 0. kube-proxy leaves \
            neither behind when it works.",
        fix: "Set net.ipv4.vs.expire_nodest_conn to 1. For a server at weight 0, restart \
            kube-proxy, or ask the software that manages IPVS.",
    },
    rank: Rank::OldFlow,
    traits: &[],
    explains: &[&endpoint_unreachable::CAUSE, &no_listener::CAUSE],
    checks: Checks {
        failure: Some(failure),
        run: Some(run),
        node: Some(node),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let pin = flows::is_ipvs(case.node).then(|| flows::pin_of(case))??;
    Some(remedy(
        conntrack_stale::seen(case, &CAUSE, "IPVS", pin),
        case.node,
        &[pin],
    ))
}

fn run(run: &ProbeRun) -> Option<Finding> {
    of_flows(run.baseline, &flows::lasting(run))
}

fn node(node: &Node) -> Option<Finding> {
    of_flows(node, &flows::stuck_flows(node, &node.dns_service(), &[]))
}

fn of_flows(node: &Node, used: &[(Pin, &Namespace)]) -> Option<Finding> {
    let finding =
        conntrack_stale::in_use(node, &CAUSE, "IPVS", used).filter(|_| flows::is_ipvs(node))?;
    Some(remedy(
        finding,
        node,
        &Vec::from_iter(used.iter().map(|(pin, _)| *pin)),
    ))
}

fn remedy(finding: Finding, node: &Node, pins: &[Pin]) -> Finding {
    match pins.iter().any(|pin| flows::is_deleted_from_ipvs(node, pin)) {
        true => finding.changes([Change::sysctl(flows::EXPIRE, 1, 0)]).fix(
            "Have IPVS end the flows of a deleted server. kube-proxy turns that on as it starts, so find \
             what set net.ipv4.vs.expire_nodest_conn to 0, such as a file in /etc/sysctl.d.",
        ),
        false => finding.fix(
            "The old server is kept at weight 0. kube-proxy deletes a UDP server at once, so either it is \
             stuck and needs a restart, or other software manages IPVS here. Restarting the client also \
             ends the flow.",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn with_a_flow_to_a_deleted_server(expires: bool) -> Verdict {
        let mut node = TestNode::a();
        node.use_proxy(Proxy::Ipvs);
        node.sysctl("net/ipv4/vs/expire_nodest_conn", expires.into());
        node.pin_dns_flow_to(GONE);
        node.verdict()
    }

    #[test]
    fn a_flow_to_a_deleted_server_that_never_expires_makes_it_likely() {
        with_a_flow_to_a_deleted_server(false)
            .assert_cause(&CAUSE, Likely)
            .about(Subject::Port(GONE));
    }

    #[test]
    fn one_that_ipvs_will_expire_is_harmless() {
        with_a_flow_to_a_deleted_server(true).assert_healthy();
    }
}
