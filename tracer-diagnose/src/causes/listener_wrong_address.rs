//! The port is open in the server's pod, though on another address.

use std::net::SocketAddr;

use tracer_model::net::Tuple;
use tracer_model::node::Namespace;
use tracer_model::text::{list, sorted_set, text};

use super::no_listener;
use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "listener-wrong-address",
    manual: Manual {
        section: Section::OneNode,
        symptom: "The server answers inside its pod, and refuses everyone else.",
        evidence: "The port is open, but on loopback or in the other IP family.",
        fix: "Make the server listen on the wildcard address.",
    },
    rank: Rank::Socket,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        untraced: Some(untraced),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (here, server, is_sure) = no_listener::turned_away(case)?;
    listens_elsewhere(case, here, server).map(|finding| finding.likely_unless(is_sure))
}

fn untraced(case: &Case, request: Tuple) -> Option<Finding> {
    listens_elsewhere(
        case,
        no_listener::closed_pod(case, request)?,
        request.destination,
    )
}

fn listens_elsewhere(case: &Case, here: &Namespace, server: SocketAddr) -> Option<Finding> {
    let sockets = here.sockets_on(case.exchange.protocol, server.port());
    let elsewhere = sorted_set(
        sockets
            .filter(|socket| !socket.takes(server.ip()))
            .map(|socket| socket.local),
    );
    if elsewhere.is_empty() {
        return None;
    }
    let summary = text!(
        "{} listens on {}, which does not take packets for {}.",
        here.name,
        list(elsewhere),
        server.ip()
    );
    let any = if server.is_ipv4() { "0.0.0.0" } else { "[::]" };
    let finding = case
        .finding(&CAUSE, summary)
        .about(Subject::Host(here.name.clone()));
    Some(finding.fix(text!(
        "Make the server listen on {any}:{}, or on the pod's own address.",
        server.port()
    )))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_refusal_while_the_port_is_open_on_loopback_proves_it() {
        let mut node = TestNode::a();
        node.socket(WEB).local = address([127, 0, 0, 1], WEB.port());
        node.connect(CLIENT, WEB).delivered().dropped("NO_SOCKET");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Host("shop/web".into()));
    }

    #[test]
    fn another_port_on_loopback_is_not_this() {
        let mut node = TestNode::a();
        node.socket(WEB).local = address([127, 0, 0, 1], 9090);
        node.connect(CLIENT, WEB).delivered().dropped("NO_SOCKET");
        node.verdict().assert_cause(&no_listener::CAUSE, Proven);
    }
}
