//! A Service still sends requests to an address at which nobody is.

use std::net::IpAddr;

use tracer_model::net::Direction;
use tracer_model::node::Route;
use tracer_model::record::{DropNote, IcmpError, LossKind, Point};
use tracer_model::text::{Text, list, text};

use crate::evidence::{Asked, Case, Solicitation};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait, advice};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "endpoint-unreachable",
    manual: Manual {
        section: Section::OneNode,
        symptom: "A share of the connections to a Service hang or fail with \"no route to host\".",
        evidence: "The request was translated to an address that no pod on this node has, and \
            whose neighbour look-up failed or that was reported unreachable. The report counts answers for each backend.",
        fix: "If the Service still lists the address, its pod or node is gone or cut off. If it \
            does not, kube-proxy is behind: restart it.",
    },
    rank: Rank::Neighbour,
    traits: &[Trait::MayBeAstray, Trait::MayBeDeliberate],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        behind: Some(behind),
        api: Some(api),
        ..Checks::NONE
    },
};

fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    (consequence.cause == &super::bpf_program_drop::CAUSE).then(|| failure(case))?
}

/// One node has to leave open whether the Service still lists it.
fn api(seen: &Finding, asked: &Asked) -> Option<Finding> {
    let (port, request) = asked
        .port()
        .zip(asked.request.as_ref())
        .filter(|_| seen.cause == &CAUSE)?;
    let fix = text!(
        "The API lists it, so its pod or machine is gone or cut off. Bring that back, or take it out of \
         the Service. Next: {}",
        advice::endpoint_slices(Some(&port.service))
    );
    port.endpoints
        .contains(&request.backend)
        .then(|| seen.clone().fix(fix))
}

fn failure(case: &Case) -> Option<Finding> {
    let (node, backend) = (case.node, case.exchange.backend());
    let service = (node.services().ports.iter()).find(|port| port.endpoints.contains(&backend));
    let is_an_endpoint = case.exchange.is_translated() || service.is_some();
    let asked = case.solicitation();
    let is_a_router = |asked: &Solicitation| {
        asked.passage.choice.route.is_some_and(Route::is_default) && asked.address != backend.ip()
    };
    let is_there = node.namespaces().any(|here| here.owns(backend.ip()));
    if !is_an_endpoint
        || is_there
        || asked.as_ref().is_some_and(is_a_router)
        || case.direction() != Direction::Request
    {
        return None;
    }
    let (why, was_seen) = why_it_is_gone(case, backend.ip(), asked)?;
    let name = service.and_then(|port| port.name.as_ref());
    let summary = text!(
        "Endpoint {backend} of {} cannot be reached: {why}.",
        name.map_or(text!("the Service"), Text::from)
    );
    let siblings = service
        .map(|port| &port.endpoints)
        .filter(|all| all.len() > 1);
    let siblings = siblings.map(|all| {
        text!(
            "It is one of {}, so only some connections fail: {}.",
            all.len(),
            list(all)
        )
    });
    let finding = case
        .finding(&CAUSE, summary)
        .likely_unless(was_seen)
        .about(Subject::Address(backend.ip()))
        .evidence(siblings);
    Some(finding.fix(text!(
        "If the Service still lists the address, its pod or node is gone or cut off. If not, {} \
         is behind: restart it. Next: {}",
        node.services().proxy(),
        advice::endpoint_slices(name)
    )))
}

/// With whether a packet showed that.
fn why_it_is_gone(
    case: &Case,
    address: IpAddr,
    asked: Option<Solicitation>,
) -> Option<(Text, bool)> {
    let node = case.node;
    // With the old neighbour entry still cached, the bridge floods the packet and nobody takes it.
    let fell_off_the_bridge = case.lost_to(LossKind::OtherHost)
        || (case.decision().is_none()
            && (case
                .exchange
                .request()?
                .seen_at(&Point::Transmit, node.host.id))
            .next()
            .is_some());
    Some(match case.icmp_error() {
        Some((error @ (IcmpError::HostUnreachable | IcmpError::NetworkUnreachable), from)) => {
            (text!("{from} reports \"{error}\""), true)
        }
        _ if let Some(asked) = asked.filter(|asked| asked.was_seen) => {
            match asked.address == address {
                true => (text!("nothing answers the neighbour look-up for it"), true),
                false => (
                    text!(
                        "its next hop, {}, does not answer on {}",
                        asked.address,
                        asked.link.name
                    ),
                    true,
                ),
            }
        }
        _ if case.program_drop().is_some() => {
            let drop = case
                .cilium_drop()
                .filter(|drop| drop.code == DropNote::UNROUTABLE)?;
            (
                text!("Cilium knows no pod at that address"),
                drop.is_confirmed,
            )
        }
        _ if node.is_vacant(address)
            && (fell_off_the_bridge || case.fate.outcome == Outcome::Vanished) =>
        {
            (text!("no pod on this node has that address"), false)
        }
        _ if case.is_on_the_node()
            && node.is_pod_address(address)
            && node.host.route_to(address)?.discards =>
        {
            (
                text!(
                    "this node's route for it discards packets, as it does for a pod that is gone"
                ),
                false,
            )
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn an_endpoint_that_fails_the_neighbour_look_up_proves_it() {
        let mut node = TestNode::a();
        node.set_endpoints(DNS_SERVICE, &[COREDNS, GONE]);
        node.query(CLIENT, DNS_SERVICE)
            .translated_to(GONE)
            .dropped_after_routing("NEIGH_FAILED");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Address(GONE.ip()));
    }

    #[test]
    fn an_endpoint_that_its_node_reports_unreachable_proves_it() {
        let mut node = TestNode::a();
        node.connect(CLIENT, API_SERVICE)
            .translated_to(API)
            .refused_by(NODE_B, IcmpError::HostUnreachable);
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Address(API.ip()));
    }

    #[test]
    fn only_the_endpoints_own_next_hop_says_anything_about_it() {
        let mut node = TestNode::a();
        (node.connect(CLIENT, API_SERVICE).translated_to(API))
            .dropped_after_routing("NEIGH_FAILED");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .says("its next hop, 192.0.2.12");
        node.remove_route_to_the_other_pods();
        node.verdict()
            .assert_cause(&neighbour_unanswered::CAUSE, Proven);
    }
}
