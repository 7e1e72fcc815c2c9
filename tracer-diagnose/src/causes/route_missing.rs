//! There is no route, or only the default one where a pod's was needed.

use std::net::IpAddr;

use tracer_model::errno::ENETUNREACH;
use tracer_model::net::Direction;
use tracer_model::node::{Link, Namespace, Node, Route, Way};
use tracer_model::record::LossKind;
use tracer_model::text::text;

use crate::evidence::{Arrival, Case, Passage, Transit};
use crate::finding::shell::words;
use crate::finding::{
    Cause, Change, Checks, Confidence, Finding, Isolation, Manual, Rank, Section, Subject, Trait,
};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "route-missing",
    manual: Manual {
        section: Section::Routes,
        symptom: "Pods on one other node, or everything outside, cannot be reached.",
        evidence: "No table has a route, the node has none to one of its own pods, or a pod's \
            address left by the default route while the node carries pod traffic in a tunnel.",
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
    (to_a_local_pod(case))
        .or_else(|| no_route(case))
        .or_else(|| left_bare(case))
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

/// What it takes instead is the default route, or the blackhole that Calico puts on its block.
fn to_a_local_pod(case: &Case) -> Option<Finding> {
    let node = case.node;
    let passages = case.passages_in_question();
    let mut on_the_node = passages.iter().filter(|it| it.here.id == node.host.id);
    let (passage, (pod, port)) = on_the_node.find_map(|it| Some((it, unrouted_pod(node, it)?)))?;
    let (address, way) = (passage.destination(), node.host.routing_link(port.index)?);
    let range = way.subnet_of(address).filter(|_| way.is_bridge());
    let summary = text!(
        "The node has no route to its own pod {}, at {address}.",
        pod.name
    );
    let finding = (case.finding(&CAUSE, summary).in_pod(None))
        .about(Subject::Address(address))
        .evidence([text!(
            "It is behind {}, and the node goes by {} instead.",
            way.name,
            passage.account()
        )]);
    let words = words![range.unwrap_or(address.into()), "dev", way.name];
    Some(finding.changes([Change::ip_add("route", address.is_ipv6(), &words)]).fix(
        "The CNI adds that route as the pod starts. Restore it, or recreate the pod. systemd-networkd \
         deletes such routes unless ManageForeignRoutes=no.",
    ))
}

/// A program or a switch needs no route, and one that discards this very address is meant to.
fn unrouted_pod<'a>(node: &'a Node, passage: &Passage) -> Option<(&'a Namespace, &'a Link)> {
    let (address, choice) = (passage.destination(), passage.choice);
    let mut holders = node.holders_of(address);
    let (pod, port) = holders.next().filter(|_| holders.next().is_none())?;
    let way = node.host.routing_link(port.index)?;
    let needs_one = match way.is_bridge() {
        true => way.subnet_of(address).is_some(),
        false => {
            port.master.is_none()
                && !port.has_programs()
                && !passage.link().is_some_and(Link::has_programs)
        }
    };
    let is_meant = choice
        .route
        .is_some_and(|it| it.discards && it.destination == address.into());
    let has_one = (node.host.routes_for(Route::MAIN_TABLE, address))
        .any(|it| it.devices.contains(&way.index));
    (needs_one && !has_one && !is_meant && choice.way != Way::In && !passage.leads_to(port))
        .then_some((pod, port))
}

fn no_route(case: &Case) -> Option<Finding> {
    let passage = case.failed_passages().pop().filter(Passage::is_borne_out)?;
    let (here, destination) = (passage.here, passage.destination());
    let was_seen = case.lost_to(LossKind::NoRoute)
        || (case.last().is_none() && case.errno() == Some(ENETUNREACH));
    // A reply that found no route, and any drop on an older kernel, comes with no reason of its own.
    let is_unexplained = case.lost_to(LossKind::NotForwarded)
        || case.fate.outcome == Outcome::Unanswered
        || case.loss().is_some_and(|loss| {
            loss.reason.is_none() && loss.function.as_deref().is_some_and(is_routing_function)
        });
    if passage.choice.way != Way::NoRoute
        || here.route_to(destination).is_some()
        || !(was_seen || is_unexplained)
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
        .find(|link| link.is_tunnel() && link.up && carries_pods(node, link, None))?;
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

pub(super) fn is_routing_function(name: &str) -> bool {
    name.starts_with("ip_rcv_finish") || name.starts_with("br_nf_pre_routing_finish")
}

/// By its address, or by any route but `apart_from`.
pub(super) fn carries_pods(node: &Node, tunnel: &Link, apart_from: Option<&Route>) -> bool {
    let has_pod_route = |host: &Namespace| {
        host.main_routes().any(|route| {
            route.devices.contains(&tunnel.index)
                && apart_from.is_none_or(|it| !std::ptr::eq(it, route))
                && node.is_pod_address(route.destination.addr())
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
