//! Something near the client answered in the server's place, so success proves nothing.

use tracer_model::net::Protocol;
use tracer_model::record::Point;

use crate::diagnose::case::Case;
use crate::diagnose::finding::DecidingRule;
use crate::diagnose::{Cause, Finding};

pub fn intercepted(case: &Case) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    let pod = node
        .pod(exchange.origin?)
        .filter(|pod| !pod.owns(exchange.server.ip()))?;
    let (holder, was_seen) = match exchange.request() {
        None => (pod, false),
        Some(request) => {
            let last = request.last();
            let holder = node.namespace(last.netns)?;
            let stayed_inside = request.events().iter().all(|event| event.netns == pod.id)
                && request
                    .seen_at(&Point::Transmit, pod.id)
                    .all(|sent| pod.link(sent.device).is_some_and(|link| link.loopback));
            // A socket-level balancer may send a pod to itself, with no rule and no foreign address.
            let was_diverted = request
                .events()
                .iter()
                .any(|event| event.translation().is_some())
                || !pod.owns(exchange.backend().ip());
            let endpoints = node.endpoints(exchange.protocol, exchange.server);
            let was_taken_by_the_node = holder.id == node.host.id
                && exchange.protocol == Protocol::Tcp
                && exchange.is_translated()
                && holder.owns(exchange.backend().ip())
                && node.services().mode.is_some()
                && !endpoints.contains(&exchange.backend())
                && !holder.owns(exchange.server.ip());
            ((stayed_inside && was_diverted) || was_taken_by_the_node).then_some((holder, true))?
        }
    };
    let rule = holder.rules.redirects();
    if rule.is_none() && (!was_seen || holder.id != pod.id) {
        return None;
    }
    let summary = format!(
        "A proxy in {} answered in place of {}, so this proves nothing about what lies behind it.",
        holder.name,
        case.describe(exchange.server)
    );
    let mut finding = case
        .finding(Cause::InterceptedByProxy, summary)
        .likely_unless(was_seen)
        .about(holder.id);
    finding.rule = rule.map(|rule| DecidingRule::new(&rule, true));
    finding.place.pod = node.pod(holder.id).map(|pod| pod.name.clone());
    Some(finding.fix("Probe from a pod outside the mesh, or follow the proxy's own connections with --watch while the application runs. The proxy's log has its view."))
}
