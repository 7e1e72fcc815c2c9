//! The request reached its server, where no socket has the port.

use std::net::SocketAddr;

use tracer_model::net::{DNS_PORT, Direction, Tuple, is_link_local};
use tracer_model::node::{Link, Namespace};
use tracer_model::record::{ClosedPort, IcmpError, LossKind};
use tracer_model::text::{list, sorted_set, text};

use crate::evidence::{Api, Asked, Case};
use crate::finding::target_port::{self, TargetPort};
use crate::finding::{
    Cause, Checks, Confidence, DecidingRule, Finding, Isolation, Manual, Rank, Section, Subject,
    Trait, advice,
};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "no-listener",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Connections are refused.",
        evidence: "The request reached the pod, and no socket has that port. The open ports are \
            listed. A refusal from another machine is only likely to be this, since a firewall's \
            reject looks the same. If a rule in the pod redirected the request to a proxy, the \
            port is the proxy's. A node-local DNS cache that has died leaves its address, and is \
            named as such.",
        fix: "Set the Service's targetPort to the open port that the finding names, or find out why \
              the server or the proxy is down.",
    },
    rank: Rank::Socket,
    traits: &[Trait::NobodyThere, Trait::MayBeAstray],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        refusal: Some(refusal),
        untraced: Some(untraced),
        isolation: Some(isolation),
        reply: Some(reply),
        api: Some(api),
        cluster: Some(cluster),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (here, server, is_sure) = turned_away(case)?;
    nothing_listens(case, here, server).map(|finding| finding.likely_unless(is_sure))
}

fn refusal(case: &Case) -> Option<Finding> {
    let (exchange, backend) = (case.exchange, case.exchange.backend());
    let is_a_closed_port = case.icmp_error().is_none_or(|(error, from)| {
        error == IcmpError::PortUnreachable && [backend.ip(), exchange.server.ip()].contains(&from)
    });
    let summary = text!(
        "{} refused the request: nothing listens there on port {}/{}.",
        backend.ip(),
        backend.port(),
        exchange.protocol
    );
    let doubt = text!(
        "A firewall that rejects with a reset or \"port unreachable\" looks the same from here."
    );
    is_a_closed_port.then(|| case.finding(&CAUSE, summary).evidence([doubt]))
}

/// A mesh's proxy answers the handshake, and there is no socket behind it to pass that on to.
fn reply(case: &Case) -> Option<Finding> {
    let (exchange, port) = (case.exchange, case.exchange.backend().port());
    let (pod, taken_on) = exchange.closed_behind_a_proxy(case.node)?;
    if case.has_its_answer() || case.was_followed_up() || case.onward().is_some() {
        return None;
    }
    let summary = text!(
        "A proxy in {} takes the connection on port {taken_on}, but nothing behind it listens on port {port}/tcp.",
        pod.name
    );
    let finding = (case
        .finding(&CAUSE, summary)
        .at_most(Confidence::Likely)
        .in_pod(Some(pod)))
    .about(Subject::Port(exchange.backend()));
    Some(finding.fix(text!(
        "Find out why the application is down, or make the Service's targetPort match its port. Next: {}",
        advice::logs(&pod.name)
    )))
}

fn untraced(case: &Case, request: Tuple) -> Option<Finding> {
    nothing_listens(case, closed_pod(case, request)?, request.destination)
}

/// A reject elsewhere looks like a closed port.
fn isolation(case: &Case, _: &Finding) -> Option<Isolation> {
    (case.fate.outcome == Outcome::Refused).then_some(Isolation::Conceivable)
}

fn api(seen: &Finding, asked: &Asked) -> Option<Finding> {
    let request = asked
        .request
        .as_ref()
        .filter(|_| seen.cause == &CAUSE && seen.rule.is_none())?;
    let own = by_its_sockets(asked.api.closed(request.protocol, request.backend)?)?;
    Some(Finding {
        gist: own.gist,
        fix: own.fix,
        ..seen.clone()
    })
}

fn cluster(api: &Api) -> Vec<Finding> {
    api.facts
        .closed
        .iter()
        .filter(|closed| !closed.is_nominal)
        .filter_map(by_its_sockets)
        .collect()
}

fn by_its_sockets(closed: &ClosedPort) -> Option<Finding> {
    let first = closed
        .endpoints
        .first()
        .filter(|_| closed.bound_to.is_empty())?;
    let (port, target) = (
        text!("{}/{}", first.address.port(), first.protocol),
        TargetPort::of(closed)?,
    );
    let summary = text!(
        "Service {} sends port {} to {port} of {}, where nothing listens.",
        closed.service,
        closed.port,
        target_port::owners(closed)
    );
    let finding = target_port::at_the_endpoint(closed, &CAUSE, summary)?.fix(target.advice());
    let open = (!closed.open.is_empty()).then(|| text!("; {} is open", list(&closed.open)));
    Some(Finding {
        gist: Some(match closed.others {
            0 => text!("nothing listens on its targetPort, {port}{open}"),
            _ => text!(
                "nothing listens on {port} in {}, as in its other pods",
                target_port::owners(closed)
            ),
        }),
        ..finding
    })
}

/// Where the request found no socket, the address that it had by then, and whether that is certain.
pub(super) fn turned_away<'a>(case: &Case<'a>) -> Option<(&'a Namespace, SocketAddr, bool)> {
    let (here, last) = (case.here()?, case.last()?);
    if !case.lost_to(LossKind::NoSocket)
        || case.direction() != Direction::Request
        || last.tunnel.is_some()
    {
        return None;
    }
    // With no reason given, the function alone also covers a bad checksum and the like.
    let (server, is_explicit) = (
        last.headers.tuple.destination,
        case.loss()?.reason.is_some(),
    );
    let is_closed = is_explicit || here.socket_for(case.exchange.protocol, server).is_none();
    is_closed.then_some((here, server, is_explicit || here.sockets.is_some()))
}

/// The pod that the request is for, if it has no socket to take it.
pub(super) fn closed_pod<'a>(case: &Case<'a>, request: Tuple) -> Option<&'a Namespace> {
    case.node.pod_at(request.destination.ip()).filter(|pod| {
        pod.sockets.is_some()
            && pod
                .socket_for(case.exchange.protocol, request.destination)
                .is_none()
    })
}

fn nothing_listens(case: &Case, here: &Namespace, server: SocketAddr) -> Option<Finding> {
    let (protocol, port) = (case.exchange.protocol, server.port());
    if here
        .sockets_on(protocol, port)
        .any(|socket| !socket.takes(server.ip()))
    {
        return None;
    }
    let open = here.sockets.as_ref().map(|sockets| {
        let servers = sockets.iter().filter(|socket| socket.peer.is_none());
        let ports = sorted_set(servers.map(|socket| (socket.local.port(), socket.protocol)));
        text!(
            "Ports open there: {}.",
            list(
                ports
                    .iter()
                    .map(|(port, protocol)| text!("{port}/{protocol}"))
            )
        )
    });
    if let Some(finding) = cache_is_down(case, here, server) {
        return Some(finding);
    }
    if let Some(finding) = proxy_is_down(case, here, server) {
        return Some(finding.evidence(open));
    }
    let summary = text!(
        "The request reached {}, where nothing listens on port {port}/{protocol}.",
        here.name
    );
    let service = case
        .node
        .service_name(protocol, case.exchange.server)
        .filter(|_| case.exchange.server != server);
    let fix = match (service, case.node.pod(here.id)) {
        (Some(service), _) => TargetPort::as_seen(case, service, here, server).advice(),
        (None, Some(pod)) => text!(
            "Check the port, or find out why the server is down. Next: {}",
            advice::logs(&pod.name)
        ),
        (None, None) => text!("Check the port, or start the server on the node."),
    };
    Some(
        case.finding(&CAUSE, summary)
            .about(Subject::Port(server))
            .evidence(open)
            .fix(fix),
    )
}

/// NodeLocal DNSCache gives the node its address and keeps conntrack off it. Both outlast it.
fn cache_is_down(case: &Case, here: &Namespace, server: SocketAddr) -> Option<Finding> {
    let (node, address) = (case.node, server.ip());
    let is_for_pods = node.dns_service().contains(&address)
        || is_link_local(address)
        || case.expects_cluster_dns();
    if here.id != node.host.id
        || server.port() != DNS_PORT
        || !is_for_pods
        || case.exchange.is_translated()
    {
        return None;
    }
    let has_it =
        |link: &&Link| !link.loopback && link.addresses.iter().any(|own| own.addr() == address);
    let link = here.links.iter().find(has_it)?;
    let summary = text!(
        "The node holds {address} on {}, as for a node-local DNS cache, but nothing listens there on port 53/{}.",
        link.name,
        case.exchange.protocol
    );
    let cache = node.dns_cache();
    let next = cache.map_or(
        text!("`kubectl -n kube-system get pods -l k8s-app=node-local-dns -o wide`"),
        |cache| advice::describe_pod(&cache.pod),
    );
    let finding = (case.finding(&CAUSE, summary).about(Subject::Port(server)))
        .evidence([text!(
            "While the address and the cache's rules are there, no query reaches the cluster's DNS."
        )])
        .evidence(
            cache
                .and_then(|it| it.last_line.as_ref())
                .map(|line| text!("Its log: {line}")),
        );
    Some(finding.fix(text!(
        "Find out why the cache is down on this node, and bring it back. Next: {next}"
    )))
}

/// A rule in the pod sent the request to `proxy`, so the Service and its ports are not at fault.
fn proxy_is_down(case: &Case, here: &Namespace, proxy: SocketAddr) -> Option<Finding> {
    let (pod, first) = (
        case.node.pod(here.id)?,
        case.fate.packet?.last_visit().first()?,
    );
    let wanted = (first.translation())
        .map_or(first.headers.tuple, |(original, _)| original)
        .destination;
    if wanted.port() == proxy.port() {
        return None;
    }
    let summary = text!(
        "A rule in {} redirects the request for {} to port {}/{}, where nothing listens.",
        pod.name,
        case.describe(wanted),
        proxy.port(),
        case.exchange.protocol
    );
    let mut finding = case.finding(&CAUSE, summary).about(Subject::Port(proxy));
    finding.rule = (pod.rules.redirects()).map(|rule| DecidingRule::new(&rule, true));
    Some(finding.fix(text!(
        "The pod's proxy, such as a mesh sidecar, is down or has not started. Next: {}",
        advice::describe_pod(&pod.name)
    )))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_request_that_finds_no_socket_in_its_pod_proves_it() {
        let mut node = TestNode::a();
        node.close_sockets(WEB);
        node.connect(CLIENT, WEB_SERVICE)
            .translated_to(WEB)
            .delivered()
            .dropped("NO_SOCKET");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Port(WEB));
    }

    #[test]
    fn a_reset_from_another_machine_makes_it_likely() {
        let mut node = TestNode::a();
        node.connect(CLIENT, API).reset();
        node.verdict()
            .assert_cause(&CAUSE, Likely)
            .about(Subject::Port(API));
    }

    #[test]
    fn a_drop_with_no_reason_at_an_open_port_is_not_this() {
        let mut node = TestNode::a();
        node.connect(CLIENT, WEB)
            .delivered()
            .dropped_in("tcp_v4_rcv");
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
