//! There is no route, or only the default one where a pod's was needed.

use std::net::IpAddr;

use tracer_model::errno::ENETUNREACH;
use tracer_model::net::Direction;
use tracer_model::node::{Link, Namespace, Node, Route};
use tracer_model::record::LossKind;
use tracer_model::text::text;

use crate::evidence::{Arrival, Case, Transit};
use crate::finding::{
    Cause, Checks, Confidence, Finding, Isolation, Manual, Rank, Section, Subject, Trait,
};

pub static CAUSE: Cause = Cause {
    id: "route-missing",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Pods on one other node, or everything outside, cannot be reached.",
        evidence: "There is no route, or a pod's address left by the default route while the node \
            carries pod traffic in a tunnel.",
        fix: "Restore the route. The CNI's agent adds those to other nodes' pods, so read its log \
            and restart it.",
    },
    rank: Rank::Routing,
    traits: &[Trait::MayBeDeliberate],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        isolation: Some(isolation),
        transit: Some(transit),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    no_route(case).or_else(|| left_bare(case))
}

fn isolation(case: &Case, finding: &Finding) -> Option<Isolation> {
    (finding.place.pod.as_ref() == Some(&case.client_pod()?.name)).then_some(Isolation::Declared)
}

/// The request came through a tunnel, and its reply did not go back that way.
fn transit(transit: &Transit) -> Option<Finding> {
    let (name, out) = (&transit.from.name, transit.out);
    let took_the_default_route = transit.direction == Direction::Reply
        && matches!(transit.arrival, Arrival::Missed(_))
        && transit.visit.request_in.as_ref()?.tunnel.is_some()
        && out.tunnel.is_none()
        && matches!(out.gateway, Some((_, true)));
    let summary = text!(
        "{name} has no route to {}, so the reply left on {} by the default route instead of through the tunnel.",
        out.tuple.destination.ip(),
        out.interface
    );
    let fix = text!(
        "The CNI's agent on {name} adds the routes to other nodes' pods: check its log, and restart it."
    );
    took_the_default_route.then(|| {
        transit
            .finding(&CAUSE, summary)
            .at_most(Confidence::Likely)
            .fix(fix)
    })
}

fn no_route(case: &Case) -> Option<Finding> {
    let (here, destination) = match case.last() {
        Some(event) => (case.here()?, event.outermost().destination.ip()),
        None => (
            case.node.namespace(case.exchange.origin?)?,
            case.exchange.server.ip(),
        ),
    };
    let route = here.route_to(destination);
    let was_seen = case.lost_to(LossKind::NoRoute)
        || (case.last().is_none() && case.errno() == Some(ENETUNREACH));
    // A discarding route, and any drop on an older kernel, comes with no reason of its own.
    let is_unexplained = case.lost_to(LossKind::NotForwarded)
        || case.loss().is_some_and(|loss| {
            loss.reason.is_none() && loss.function.as_deref().is_some_and(is_routing_function)
        });
    if route.is_some_and(|route| route.discards)
        || !(was_seen || is_unexplained && route.is_none())
        || (case.last().is_none() && route.is_some())
    {
        return None;
    }
    let pod = case.node.pod(here.id);
    let finding = case
        .finding(
            &CAUSE,
            text!("{} has no route to {destination}.", here.name),
        )
        .likely_unless(was_seen)
        .about(Subject::Host(here.name.clone()))
        .in_pod(pod);
    Some(finding.fix(match pod {
        Some(_) => "The CNI plugin gives a pod its routes; recreate the pod, and check the plugin if they stay missing.",
        None => remedy(case.node, destination),
    }))
}

fn left_bare(case: &Case) -> Option<Finding> {
    let (node, backend, link) = (case.node, case.exchange.backend().ip(), case.bare_exit()?);
    let tunnel = (node.host.links.iter())
        .find(|link| link.is_tunnel() && link.up && carries_pods(node, link))?;
    if !node.is_pod_address(backend) || !node.host.route_to(backend).is_some_and(Route::is_default)
    {
        return None;
    }
    let summary = text!(
        "The node has no route to pod {backend}, so the request left on {} by the default route instead of through {}.",
        link.name,
        tunnel.name
    );
    let finding = case
        .finding(&CAUSE, summary)
        .at_most(Confidence::Likely)
        .about(Subject::Address(backend));
    Some(finding.fix(remedy(node, backend)))
}

fn is_routing_function(name: &str) -> bool {
    name.starts_with("ip_rcv_finish") || name.starts_with("br_nf_pre_routing_finish")
}

fn carries_pods(node: &Node, tunnel: &Link) -> bool {
    let has_pod_route = |host: &Namespace| {
        host.main_routes().any(|route| {
            route.devices.contains(&tunnel.index) && node.is_pod_address(route.destination.addr())
        })
    };
    tunnel
        .addresses
        .iter()
        .any(|address| node.is_pod_address(address.addr()))
        || has_pod_route(&node.host)
}

fn remedy(node: &Node, destination: IpAddr) -> &'static str {
    match node.is_pod_address(destination) {
        true => {
            "The CNI's agent on this node adds the routes to other nodes' pods: check its log, and restart \
             it. Next: `kubectl get pods -A -o wide | grep -E 'flannel|calico|cilium|kube-router'`"
        }
        false => "Restore the node's route, usually its default one. See `ip route`.",
    }
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_drop_for_want_of_a_route_proves_it() {
        let mut node = TestNode::a();
        node.state.host.routes.retain(|route| !route.is_default());
        node.connect(CLIENT, OUTSIDE).dropped("IP_INNOROUTES");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Host("node-a".into()));
    }

    #[test]
    fn a_route_that_discards_is_not_missing() {
        let mut node = TestNode::a();
        node.default_route().discards = true;
        node.connect(CLIENT, OUTSIDE).dropped("IP_INNOROUTES");
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }

    #[test]
    fn a_pods_packet_that_misses_the_tunnel_makes_it_likely() {
        let mut node = TestNode::a().tunnelled();
        node.remove_route_to_the_other_pods();
        node.connect(CLIENT, API).leaves();
        node.verdict()
            .assert_cause(&CAUSE, Likely)
            .about(Subject::Address(API.ip()));
    }

    #[test]
    fn with_no_tunnel_the_default_route_may_well_lead_to_pods() {
        let mut node = TestNode::a();
        node.remove_route_to_the_other_pods();
        node.connect(CLIENT, API).leaves();
        node.verdict()
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }
}
