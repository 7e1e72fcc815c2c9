//! The port is open in the server's pod, though on another address.

use std::net::SocketAddr;

use tracer_model::net::Tuple;
use tracer_model::node::Namespace;
use tracer_model::record::ClosedPort;
use tracer_model::text::{Phrase, Text, list, sorted_set, text};

use super::no_listener;
use crate::evidence::{Api, Case};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, target_port};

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
        cluster: Some(cluster),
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

fn cluster(api: &Api) -> Vec<Finding> {
    let by_its_sockets = |closed: &ClosedPort| {
        let first = closed
            .endpoints
            .first()
            .filter(|_| !closed.bound_to.is_empty() && !closed.is_nominal)?;
        let (summary, fix) = worded(first.pod.as_ref()?, &closed.bound_to, first.address);
        Some(target_port::at_the_endpoint(closed, &CAUSE, summary)?.fix(fix))
    };
    api.facts.closed.iter().filter_map(by_its_sockets).collect()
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
    let (summary, fix) = worded(&here.name, elsewhere, server);
    Some(
        case.finding(&CAUSE, summary)
            .about(Subject::Host(here.name.clone()))
            .fix(fix),
    )
}

/// The summary and the fix.
fn worded(
    owner: &impl Phrase,
    sockets: impl IntoIterator<Item: Phrase>,
    server: SocketAddr,
) -> (Text, Text) {
    let any = if server.is_ipv4() { "0.0.0.0" } else { "[::]" };
    (
        text!(
            "{owner} listens on {}, which does not take packets for {}.",
            list(sockets),
            server.ip()
        ),
        text!(
            "Make the server listen on {any}:{}, or on the pod's own address.",
            server.port()
        ),
    )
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
