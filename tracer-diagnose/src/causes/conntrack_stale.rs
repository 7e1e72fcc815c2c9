//! A conntrack entry keeps a UDP flow on a backend that its Service no longer has.

use std::net::SocketAddr;

use tracer_model::net::Protocol;
use tracer_model::netfilter::Pin;
use tracer_model::node::{Namespace, Node};
use tracer_model::text::{HostName, Text, count, list, sorted_set, text};

use super::{endpoint_unreachable, no_listener};
use crate::evidence::{Case, ProbeRun, flows};
use crate::finding::shell::{Change, words};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "conntrack-stale",
    manual: Manual {
        section: Section::OneNode,
        symptom: "One long-lived UDP client fails after a rollout, while new ones work.",
        evidence: "A conntrack entry that an open socket still uses points at a backend that the \
            Service no longer has. That backend is gone or fails a probe, and a second later the \
            entry is still there. Entries that no socket uses, or whose backend still serves, are \
            only a note.",
        fix: "Delete the entries with the printed command. kube-proxy should do that itself, so \
            check its log and version if it recurs.",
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

const HOLDER: &str = "A conntrack entry";

fn failure(case: &Case) -> Option<Finding> {
    let pin = flows::pin_of(case).filter(|_| !flows::is_ipvs(case.node))?;
    Some(remedy(seen(case, &CAUSE, HOLDER, pin), &[pin]))
}

fn run(run: &ProbeRun) -> Option<Finding> {
    of_flows(run.baseline, &flows::lasting(run))
}

fn node(node: &Node) -> Option<Finding> {
    of_flows(node, &flows::stuck_flows(node, &node.dns_service(), &[]))
}

fn of_flows(node: &Node, used: &[(Pin, &Namespace)]) -> Option<Finding> {
    let finding = in_use(node, &CAUSE, HOLDER, used).filter(|_| !flows::is_ipvs(node))?;
    Some(remedy(
        finding,
        &Vec::from_iter(used.iter().map(|(pin, _)| *pin)),
    ))
}

fn remedy(finding: Finding, pins: &[Pin]) -> Finding {
    let targets = sorted_set(pins.iter().map(|pin| (pin.service, pin.backend)));
    let delete = |(service, backend): (SocketAddr, SocketAddr)| {
        let entries = words![
            "--orig-dst",
            service.ip(),
            "--orig-port-dst",
            service.port(),
            "--reply-src",
            backend.ip()
        ];
        Change::one_way(&[words!["conntrack", "-D", "-p", "udp"], entries].concat())
    };
    finding.changes(targets.into_iter().map(delete)).fix(
        "Delete the entries; the next packet then gets a current backend. kube-proxy should do this \
         itself, so check its log and version if it recurs.",
    )
}

/// For a real client's packet.
pub(super) fn seen(case: &Case, cause: &'static Cause, holder: &'static str, pin: Pin) -> Finding {
    pinned(case.node, holder, &case.client_name(), pin, |summary| {
        case.finding(cause, summary)
    })
}

/// For the flows that open sockets use. Fresh probes miss those.
pub(super) fn in_use(
    node: &Node,
    cause: &'static Cause,
    holder: &'static str,
    used: &[(Pin, &Namespace)],
) -> Option<Finding> {
    let (pin, user) = used.first()?;
    let finding = pinned(node, holder, &user.name, *pin, |summary| {
        Finding::on_node(node, cause, summary)
    });
    Some(finding.in_pod(node.pod(user.id)).evidence([text!(
        "Open sockets use {}, in {}. New sockets are not affected.",
        count(used.len(), "such flow"),
        list(sorted_set(used.iter().map(|(_, user)| &user.name)))
    )]))
}

fn pinned(
    node: &Node,
    holder: &'static str,
    client: &HostName,
    pin: Pin,
    start: impl FnOnce(Text) -> Finding,
) -> Finding {
    let name = node.service_name(Protocol::Udp, pin.service);
    let service = text!("{}{}", pin.service, name.map(|name| text!(" ({name})")));
    let summary = match pin.backend == pin.service {
        true => text!(
            "{holder} from before the Service had endpoints keeps {client}'s packets for {service} untranslated."
        ),
        false => text!(
            "{holder} keeps sending {client}'s packets for {service} to {}, which is no longer an endpoint.",
            pin.backend
        ),
    };
    let endpoints = list(node.endpoints(Protocol::Udp, pin.service));
    start(summary)
        .about(Subject::Port(pin.backend))
        .evidence([text!("The Service's endpoints are now {endpoints}.")])
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_real_query_that_follows_its_old_entry_proves_it() {
        let mut node = TestNode::a().watching(DNS_SERVICE);
        let former = port_of(API, 53);
        node.query(CLIENT, DNS_SERVICE)
            .translated_to(former)
            .leaves();
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Port(former));
    }

    #[test]
    fn an_open_socket_pinned_to_a_pod_that_is_gone_makes_it_likely_though_probes_pass() {
        let mut node = TestNode::a();
        node.pin_dns_flow_to(GONE);
        node.query(CLIENT, DNS_SERVICE)
            .translated_to(COREDNS)
            .answered();
        node.verdict()
            .assert_cause(&CAUSE, Likely)
            .about(Subject::Port(GONE));
    }

    #[test]
    fn an_entry_that_no_socket_uses_hurts_nobody() {
        let mut node = TestNode::a();
        node.pin_dns_flow_to(GONE);
        node.close_sockets(CLIENT);
        node.verdict().assert_healthy();
    }

    #[test]
    fn an_entry_that_is_deleted_during_the_run_was_only_a_rollout() {
        let mut node = TestNode::a();
        node.pin_dns_flow_to(GONE);
        node.query(CLIENT, DNS_SERVICE)
            .translated_to(COREDNS)
            .answered();
        node.conntrack().udp.clear();
        node.verdict().assert_healthy();
    }
}
