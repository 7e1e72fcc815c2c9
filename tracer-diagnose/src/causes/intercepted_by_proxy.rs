//! A proxy answered in the server's place, and what it did next cannot be followed.

use tracer_model::net::Protocol;
use tracer_model::node::Namespace;
use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, DecidingRule, Finding, Manual, Rank, Section, Subject, Trait};

pub static CAUSE: Cause = Cause {
    id: "intercepted-by-proxy",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Every connection opens, whatever the state of the Service.",
        evidence: "A proxy in a pod or on the node, such as a mesh sidecar, took the connection, and \
            made none of its own that could be followed. It may be waiting for a request, or using \
            a connection that was open already. The result is inconclusive.",
        fix: "Give a URL, so that the proxy has a request to pass on, or use --watch while the \
            application runs.",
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
    if case.has_its_answer() || case.was_followed_up() || case.onward().is_some() {
        return None;
    }
    let (holder, was_seen) = match case.exchange.request() {
        Some(_) => (taker(case)?, true),
        None => (unseen_taker(case)?, false),
    };
    let rule = holder.rules.redirects();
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
        "Give a URL, so that the proxy has a request to pass on, or follow its own connections with \
         --watch while the application runs. The proxy's log has its view.",
    ))
}

fn taker<'a>(case: &Case<'a>) -> Option<&'a Namespace> {
    let (node, exchange) = (case.node, case.exchange);
    // A handshake that was never completed gives the server's proxy no reason to dial.
    let was_accepted = exchange.dialogue().is_some() || exchange.onward.is_some();
    let by_the_server = || {
        let (pod, _) = exchange.proxy_by_the_server(node)?;
        (was_accepted && pod.rules.redirects_every_port()).then_some(pod)
    };
    exchange.proxy_by_the_client(node).or_else(by_the_server)
}

fn unseen_taker<'a>(case: &Case<'a>) -> Option<&'a Namespace> {
    let pod = case
        .client_pod()
        .filter(|pod| pod.rules.redirects().is_some())?;
    (case.exchange.protocol == Protocol::Tcp && !pod.owns(case.exchange.server.ip())).then_some(pod)
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;
    use std::time::Duration;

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

    fn held_by_a_sidecar() -> TestNode {
        let mut node = TestNode::a();
        node.redirect_in(CLIENT);
        let taken = node.hold(WEB_SERVICE).redirected_to(port_of(CLIENT, 15001));
        taken.replied().ends(Stage::Open, Ending::Silence, |_| {});
        node
    }

    fn dial(node: &mut TestNode, server: SocketAddr, after_ms: u64) -> Request<'_> {
        (node.connect(CLIENT, server).real()).during_the_last(Duration::from_millis(after_ms))
    }

    #[test]
    fn the_proxys_own_connection_is_judged_in_place_of_ours() {
        let mut node = held_by_a_sidecar();
        dial(&mut node, WEB_SERVICE, 1)
            .translated_to(WEB)
            .answered();
        node.verdict().assert_healthy();

        let mut node = held_by_a_sidecar();
        node.close_sockets(WEB);
        dial(&mut node, WEB, 1).delivered().dropped("NO_SOCKET");
        node.verdict().assert_cause(&no_listener::CAUSE, Proven);
    }

    #[test]
    fn connections_to_elsewhere_or_from_later_are_not_taken_for_it() {
        let mut node = held_by_a_sidecar();
        dial(&mut node, OUTSIDE, 1).answered();
        dial(&mut node, API, 1).answered();
        dial(&mut node, WEB, 500).answered();
        node.verdict().assert_cause(&CAUSE, Proven);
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
