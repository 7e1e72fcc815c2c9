//! Something near the client answered in the server's place, so success proves nothing.

use tracer_model::net::Protocol;
use tracer_model::node::Namespace;
use tracer_model::record::{Event, Point};
use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, DecidingRule, Finding, Manual, Rank, Section, Subject, Trait};
use crate::journey::Packet;

pub static CAUSE: Cause = Cause {
    id: "intercepted-by-proxy",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Every connection opens, whatever the state of the Service.",
        evidence: "A proxy in the pod or on the node, such as a mesh sidecar, took the \
            connection. The result is inconclusive.",
        fix: "Probe from a pod outside the mesh, or use --watch to follow the proxy's own \
            connections.",
    },
    rank: Rank::LastSighting,
    traits: &[Trait::Inconclusive],
    explains: &[],
    checks: Checks {
        reply: Some(reply),
        ..Checks::NONE
    },
};

fn reply(case: &Case) -> Option<Finding> {
    let pod = case
        .client_pod()
        .filter(|pod| !pod.owns(case.exchange.server.ip()))?;
    let (holder, was_seen) = match case.exchange.request() {
        None => (pod, false),
        Some(request) => (taker(case, pod, request)?, true),
    };
    let rule = holder.rules.redirects();
    if rule.is_none() && (!was_seen || holder.id != pod.id) {
        return None;
    }
    let summary = text!(
        "A proxy in {} answered in place of {}, so this proves nothing about what lies behind it.",
        holder.name,
        case.describe(case.exchange.server)
    );
    let mut finding = case
        .finding(&CAUSE, summary)
        .likely_unless(was_seen)
        .about(Subject::Host(holder.name.clone()))
        .in_pod(case.node.pod(holder.id));
    finding.rule = rule.map(|rule| DecidingRule::new(&rule, true));
    Some(finding.fix(
        "Probe from a pod outside the mesh, or follow the proxy's own connections with --watch while \
         the application runs. The proxy's log has its view.",
    ))
}

/// The client's own pod or the node, if the request was diverted to a socket there.
fn taker<'a>(case: &Case<'a>, pod: &Namespace, request: &Packet) -> Option<&'a Namespace> {
    let (node, exchange, events) = (case.node, case.exchange, request.events());
    let holder = node.namespace(request.last().netns)?;
    let is_on_loopback = |sent: &Event| pod.link(sent.device).is_some_and(|link| link.loopback);
    let stayed_inside = events.iter().all(|event| event.netns == pod.id)
        && request
            .seen_at(&Point::Transmit, pod.id)
            .all(is_on_loopback);
    // A socket-level balancer may send a pod to itself, with no rule and no foreign address.
    let was_diverted = events.iter().any(|event| event.translation().is_some())
        || !pod.owns(exchange.backend().ip());
    let was_taken_by_the_node = holder.id == node.host.id
        && exchange.protocol == Protocol::Tcp
        && exchange.is_translated()
        && holder.owns(exchange.backend().ip())
        && node.services().mode.is_some()
        && !node
            .endpoints(exchange.protocol, exchange.server)
            .contains(&exchange.backend())
        && !holder.owns(exchange.server.ip());
    ((stayed_inside && was_diverted) || was_taken_by_the_node).then_some(holder)
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_connection_that_a_sidecar_takes_leaves_the_result_open() {
        let mut node = TestNode::a();
        node.redirect_in(CLIENT);
        node.connect(CLIENT, WEB_SERVICE)
            .redirected_to(port_of(CLIENT, 15001))
            .answered();
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Host("shop/client".into()))
            .assert_status(Status::Inconclusive);
    }

    #[test]
    fn a_connection_that_passes_the_sidecar_by_is_healthy() {
        let mut node = TestNode::a();
        node.redirect_in(CLIENT);
        node.connect(CLIENT, WEB_SERVICE)
            .translated_to(WEB)
            .answered();
        node.verdict().assert_healthy();
    }
}
