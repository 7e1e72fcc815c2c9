//! The cluster's DNS server forwards queries to itself.

use std::net::{IpAddr, SocketAddr};

use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{Forwarder, HandedResolvConf, Node};
use tracer_model::text::{Text, text};

use super::{no_endpoints, no_listener};
use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait};
use crate::journey::Exchange;

pub static CAUSE: Cause = Cause {
    id: "dns-loop",
    manual: Manual {
        section: Section::Dns,
        symptom: "CoreDNS crash-loops, so the DNS Service has no endpoints.",
        evidence: "The server forwards to itself, usually through a loopback nameserver in the \
            resolv.conf that kubelet hands it. The finding names that file and quotes the \
            server's log. A loopback resolver on the node is fine if kubelet is given another \
            file, or the Corefile names a resolver. On a node with no DNS pod it is only a note, \
            unless the DNS Service has no endpoints.",
        fix: "Point kubelet's resolvConf at a file that lists real resolvers, or name them in the \
            Corefile's `forward` line, then restart CoreDNS.",
    },
    rank: Rank::Component,
    traits: &[],
    explains: &[&no_endpoints::CAUSE],
    checks: Checks {
        behind: Some(behind),
        node: Some(node),
        node_note: Some(node_note),
        ..Checks::NONE
    },
};

const FIX: &str = "Give the DNS server a real resolver: set kubelet's resolvConf to a file that lists one \
    (/run/systemd/resolve/resolv.conf under systemd-resolved) and restart kubelet, or name one in the \
    Corefile's `forward` line. Then: `kubectl -n kube-system rollout restart deployment coredns`";

fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    if consequence.cause.is(Trait::Symptom) {
        return seen_looping(case);
    }
    let has_looped =
        (case.node.kubernetes.dns_servers.iter()).any(|server| server.loop_line.is_some());
    let has_crashed = consequence.cause == &no_endpoints::CAUSE
        || (consequence.cause == &no_listener::CAUSE && has_looped);
    (has_crashed && case.is_for_cluster_dns()).then(|| node(case.node))?
}

fn node(node: &Node) -> Option<Finding> {
    apparent_loop(node).filter(|_| !is_out_of_sight(node))
}

fn node_note(node: &Node) -> Option<Text> {
    apparent_loop(node).filter(|_| is_out_of_sight(node))?;
    Some(text!(
        "A nameserver in {} would lead a DNS server's pod on this node back to itself, unless its \
         Corefile names another resolver.",
        node.handed_resolv_conf()?.path
    ))
}

fn seen_looping(case: &Case) -> Option<Finding> {
    let node = case.node;
    let pod = node.pod_at(case.exchange.backend().ip())?;
    let is_to_itself = |query: &&Exchange| {
        let address = query.server.ip();
        query.server.port() == DNS_PORT
            && (pod.owns(address) || node.dns_service().contains(&address))
    };
    if !case.needs_an_upstream()? || !case.reached_its_server() {
        return None;
    }
    let query = case.upstream_queries().find(is_to_itself)?;
    let upstream = query.server.ip();
    let file = node
        .handed_resolv_conf()
        .filter(|file| nameservers_in(file).contains(&upstream));
    let from = file.map(|file| text!(", a nameserver in {}", file.path));
    let summary = text!(
        "The DNS server {} forwards queries to {upstream}{from}, which is itself.",
        pod.name
    );
    Some(
        case.of(query)
            .finding(&CAUSE, summary)
            .about(Subject::WholeNode)
            .fix(FIX),
    )
}

fn apparent_loop(node: &Node) -> Option<Finding> {
    let servers = || (node.kubernetes.dns_servers.iter()).filter(|server| !server.node_local);
    let corefiles = || servers().filter_map(|server| server.forwarders.as_ref());
    let has_a_corefile = corefiles().next().is_some();
    // With no Corefile in sight, assume the usual `forward . /etc/resolv.conf`.
    let inherits = !has_a_corefile
        || corefiles()
            .flatten()
            .any(|one| matches!(one, Forwarder::File(_)));
    let inherited = node
        .handed_resolv_conf()
        .filter(|_| inherits)
        .and_then(|file| {
            let nameserver = nameservers_in(file)
                .iter()
                .find(|address| leads_back(node, **address))?;
            Some((file, nameserver))
        });
    let configured = corefiles().flatten().find_map(|forwarder| match forwarder {
        Forwarder::Address(to) if to.port() == DNS_PORT && leads_back(node, to.ip()) => {
            Some(to.ip())
        }
        _ => None,
    });
    let looped = servers().find_map(|server| {
        Some(text!(
            "{}'s log: {}",
            server.pod,
            server.loop_line.as_ref()?
        ))
    });
    let why = match (configured, inherited, &looped) {
        (Some(address), _, _) => text!("its Corefile forwards to {address}, which is itself"),
        (_, Some((file, nameserver)), _) => text!(
            "{} names {nameserver}, which for the DNS pod is itself",
            file.path
        ),
        (_, _, Some(_)) => text!("its resolver sends the queries back to it"),
        _ => return None,
    };
    let verb = match looped {
        Some(_) => "crashes on a forwarding loop",
        None => "loops when it runs on this node, or on one set up alike",
    };
    let doubt = (!has_a_corefile && looped.is_none())
        .then(|| text!("Its Corefile was not found here. If the `forward` line names a resolver, there is no loop."));
    let finding = Finding::on_node(
        node,
        &CAUSE,
        text!("The cluster's DNS server {verb}: {why}."),
    )
    .evidence(looped)
    .evidence(
        inherited.map(|(file, _)| text!("The DNS pod inherits that file through {}.", file.set_by)),
    )
    .evidence(doubt);
    Some(finding.fix(FIX))
}

fn nameservers_in(file: &HandedResolvConf) -> &[IpAddr] {
    file.contents
        .as_ref()
        .map_or(&[], |contents| &contents.nameservers)
}

fn leads_back(node: &Node, nameserver: IpAddr) -> bool {
    nameserver.is_loopback() || node.dns_service().contains(&nameserver)
}

/// The server runs elsewhere, and nothing says that it is down: its Corefile may name a resolver.
fn is_out_of_sight(node: &Node) -> bool {
    let has_no_endpoints = |service: &IpAddr| {
        let service = SocketAddr::new(*service, DNS_PORT);
        node.endpoints(Protocol::Udp, service).is_empty()
    };
    node.kubernetes.dns_servers.iter().all(|one| one.node_local)
        && node.dns_pods().next().is_none()
        && !node.dns_service().iter().any(has_no_endpoints)
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tracer_model::node::Forwarder;

    use super::CAUSE;
    use crate::testing::*;

    const STUB: SocketAddr = address([127, 0, 0, 53], 53);

    #[test]
    fn a_server_seen_asking_its_own_service_proves_it() {
        let mut node = TestNode::a();
        node.query_for(OUTSIDE_NAME, CLIENT, DNS_SERVICE)
            .translated_to(COREDNS)
            .delivered();
        node.query_for(OUTSIDE_NAME, COREDNS, DNS_SERVICE)
            .real()
            .translated_to(COREDNS)
            .delivered();
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::WholeNode);
    }

    #[test]
    fn a_loopback_nameserver_is_the_likely_reason_why_dns_has_no_endpoints() {
        let mut node = TestNode::a();
        node.kubelets_resolv_conf().contents = Some(resolv_conf(STUB));
        node.set_endpoints(DNS_SERVICE, &[]);
        node.query(CLIENT, DNS_SERVICE).dropped_by("KUBE-SERVICES");
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn a_loopback_nameserver_is_harmless_if_the_corefile_names_a_resolver() {
        let mut node = TestNode::a();
        node.kubelets_resolv_conf().contents = Some(resolv_conf(STUB));
        node.coredns().forwarders = Some(vec![Forwarder::Address(RESOLVER)]);
        node.verdict().assert_healthy();
    }
}
