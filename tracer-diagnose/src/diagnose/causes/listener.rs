//! The request reached its server, whose socket did not take it.

use std::net::SocketAddr;

use tracer_model::net::{Direction, Protocol};
use tracer_model::node::{Namespace, Socket};
use tracer_model::record::LossKind;
use tracer_model::text::{count, list, sorted_set};

use crate::diagnose::case::Case;
use crate::diagnose::finding::DecidingRule;
use crate::diagnose::shell::kubectl;
use crate::diagnose::{Cause, Finding};
use crate::journey::Outcome;

pub fn missing(case: &Case) -> Option<Finding> {
    let was_turned_away =
        case.lost_to(LossKind::NoSocket) && case.direction() == Direction::Request;
    let here = case
        .here()
        .filter(|_| was_turned_away && case.last().is_some_and(|event| event.tunnel.is_none()))?;
    let server = case.last()?.headers.tuple.destination;
    // With no reason given, the function alone also covers a bad checksum and the like.
    let is_explicit = case.loss()?.reason.is_some();
    if !is_explicit && here.socket_for(case.exchange.protocol, server).is_some() {
        return None;
    }
    Some(nothing_listens(case, here, server).likely_unless(is_explicit || here.sockets.is_some()))
}

pub fn nothing_listens(case: &Case, here: &Namespace, server: SocketAddr) -> Finding {
    let (protocol, port) = (case.exchange.protocol, server.port());
    let elsewhere = sorted_set(
        here.sockets_on(protocol, port)
            .filter(|socket| !socket.takes(server.ip()))
            .map(|socket| socket.local),
    );
    if !elsewhere.is_empty() {
        let summary = format!(
            "{} listens on {}, which does not take packets for {}.",
            here.name,
            list(&elsewhere),
            server.ip()
        );
        let any = if server.is_ipv4() { "0.0.0.0" } else { "[::]" };
        let finding = case
            .finding(Cause::ListenerWrongAddress, summary)
            .about((here.id).to_string());
        return finding.fix(format!(
            "Make the server listen on {any}:{port}, or on the pod's own address."
        ));
    }
    let open = here.sockets.as_ref().map(|sockets| {
        let servers = sockets.iter().filter(|socket| socket.peer.is_none());
        let ports = sorted_set(servers.map(|socket| (socket.local.port(), socket.protocol)));
        format!(
            "Ports open there: {}.",
            list(
                ports
                    .iter()
                    .map(|(port, protocol)| format!("{port}/{protocol}"))
            )
        )
    });
    if let Some(finding) = proxy_is_down(case, here, server) {
        return finding.evidence(open);
    }
    let summary = format!(
        "The request reached {}, where nothing listens on port {port}/{protocol}.",
        here.name
    );
    let service = case
        .node
        .service_name(protocol, case.exchange.server)
        .filter(|_| case.exchange.server != server);
    let fix = match (service, case.node.pod(here.id)) {
        (Some(service), _) => format!(
            "Make the Service's targetPort match a port that the pod listens on, or find out why its server is down. Next: {}",
            kubectl(service, &["describe", "service"], "")
        ),
        (None, Some(pod)) => format!(
            "Check the port, or find out why the server is down. Next: {}",
            kubectl(&pod.name, &["logs"], "")
        ),
        (None, None) => "Check the port, or start the server on the node.".to_owned(),
    };
    case.finding(Cause::NoListener, summary)
        .about(server)
        .evidence(open)
        .fix(fix)
}

/// A rule in the pod sent the request to `proxy`, so the Service and its ports are not at fault.
fn proxy_is_down(case: &Case, here: &Namespace, proxy: SocketAddr) -> Option<Finding> {
    let pod = case.node.pod(here.id)?;
    let visit = case.fate.packet?.last_visit();
    let first = visit.first()?;
    let wanted = (first.translation())
        .map_or(first.headers.tuple, |(original, _)| original)
        .destination;
    if wanted.port() == proxy.port() {
        return None;
    }
    let summary = format!(
        "A rule in {} redirects the request for {} to port {}/{}, where nothing listens.",
        pod.name,
        case.describe(wanted),
        proxy.port(),
        case.exchange.protocol
    );
    let mut finding = case.finding(Cause::NoListener, summary).about(proxy);
    finding.rule = (pod.rules.redirects()).map(|rule| DecidingRule::new(&rule, true));
    Some(finding.fix(format!(
        "The pod's proxy, such as a mesh sidecar, is down or has not started. Next: {}",
        kubectl(&pod.name, &["describe", "pod"], "")
    )))
}

pub fn overwhelmed(case: &Case) -> Option<Finding> {
    let here = case.here()?;
    let socket = here.socket_for(
        case.exchange.protocol,
        case.last()?.headers.tuple.destination,
    );
    let is_full = |socket: &Socket| socket.queued > socket.capacity;
    let restart = match case.node.pod(here.id) {
        Some(pod) => format!(" Next: {}", kubectl(&pod.name, &["describe", "pod"], "")),
        None => String::new(),
    };
    let finding = match case.exchange.protocol {
        Protocol::Udp if case.lost_to(LossKind::SocketFull) => {
            let was_seen = case.loss()?.reason.is_some();
            if !was_seen && socket.is_none_or(|socket| socket.queued == 0) {
                return None;
            }
            let summary = format!(
                "The {} reached {}, whose socket has no room: it is not reading fast enough.",
                case.direction(),
                here.name
            );
            case.finding(Cause::UdpBufferFull, summary)
                .likely_unless(was_seen)
                .evidence(socket.map(|socket| format!("{} of its {} bytes are in use.", socket.queued, socket.capacity)))
                .fix(format!("See whether it is hung or short of CPU. More replicas help with load; a larger net.core.rmem_default helps only with bursts.{restart}"))
        }
        // The kernel frees a SYN for a full queue without calling it a drop.
        Protocol::Tcp
            if case.lost_to(LossKind::ListenOverflow)
                || (case.fate.outcome == Outcome::Unanswered && socket.is_some_and(is_full)) =>
        {
            let summary = format!(
                "The request reached {}, whose accept queue is full: the server is not accepting connections.",
                here.name
            );
            case.finding(Cause::AcceptQueueFull, summary)
                .evidence(socket.map(|socket| format!("{} wait on {}, whose backlog is {}.", count(socket.queued, "connection"), socket.local, socket.capacity)))
                .fix(format!("See whether it is hung or short of CPU. A larger listen backlog helps only with bursts.{restart}"))
        }
        _ => return None,
    };
    Some(finding.about(here.id))
}
