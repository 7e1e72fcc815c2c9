//! The path to the DNS server works. What is wrong is the server, or something that it needs.

use std::net::SocketAddr;

use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::Namespace;
use tracer_model::record::{Answer, Response, Role, response_code_name};
use tracer_model::text::count;

use super::{dns_client, kubelet};
use crate::diagnose::case::Case;
use crate::diagnose::shell::kubectl;
use crate::diagnose::{Cause, Confidence, Finding};
use crate::journey::{Exchange, Outcome};

fn server_pod<'a>(case: &Case<'a>) -> Option<&'a Namespace> {
    case.node.pod_at(case.exchange.backend().ip())
}

fn log_advice(pod: Option<&Namespace>) -> String {
    match pod {
        Some(pod) => kubectl(&pod.name, &["logs"], ""),
        None => "`kubectl -n kube-system logs -l k8s-app=kube-dns`".to_owned(),
    }
}

/// What the server did, if its reply is of no use to the client.
pub fn what_is_wrong(case: &Case) -> Option<String> {
    let (node, exchange) = (case.node, case.exchange);
    let probe = exchange.probe.as_ref();
    if probe.is_some_and(|probe| probe.query.as_ref().is_none_or(|query| !query.strict)) {
        return None;
    }
    let (name, _) = exchange.question()?;
    // The node's own resolver has no reason to know the cluster's names.
    let is_of_the_node =
        case.client_name() == node.name() && !dns_client::expects_cluster_dns(case);
    let must_exist = probe.is_some() && name == node.default_dns_name() && !is_of_the_node;
    Some(match (&exchange.response, exchange.response_code()) {
        (Some(Response::Garbled { detail }), _) => {
            format!("gave no DNS answer over {} ({detail})", exchange.protocol)
        }
        (_, Some(code))
            if Answer::is_server_error(code) || (must_exist && code == Answer::NO_SUCH_NAME) =>
        {
            format!("answered {} for {name}", response_code_name(code))
        }
        _ => return None,
    })
}

pub fn bad_answer(case: &Case) -> Option<Finding> {
    let (node, exchange, what) = (case.node, case.exchange, what_is_wrong(case)?);
    let summary = format!(
        "The DNS server at {} {what}, over a working network path.",
        case.describe(exchange.backend())
    );
    let pod = server_pod(case);
    let server = pod.and_then(|pod| node.dns_server_in(pod));
    let lines = server
        .into_iter()
        .flat_map(|server| [&server.api_line, &server.upstream_line])
        .flatten();
    let relayed = own_queries(case).into_iter().find_map(|leg| {
        let code = leg
            .response_code()
            .filter(|code| Answer::is_server_error(*code))?;
        Some(format!(
            "Its own resolver, {}, answered {} too.",
            leg.server,
            response_code_name(code)
        ))
    });
    let finding = case
        .finding(Cause::DnsServerError, summary)
        .about(exchange.backend().ip())
        .evidence(relayed)
        .evidence(lines.map(|line| format!("Its log: {line}")))
        .fix(format!(
            "Look at the server's configuration, its cluster domain and its log. Next: {}",
            log_advice(pod)
        ));
    let root = dns_client::wrong_nameserver(case, &finding).or_else(|| behind(case, &finding));
    Some(root.map_or(finding.clone(), |root| root.behind(finding)))
}

/// The server took the query and said nothing.
pub fn silent(case: &Case) -> Option<Finding> {
    let here = case
        .here()
        .filter(|_| case.fate.outcome == Outcome::Unanswered && case.exchange.is_dns())?;
    let server = case.last()?.headers.tuple.destination;
    let socket = here.socket_for(case.exchange.protocol, server);
    let backlog = socket.filter(|socket| socket.queued > 0).map(|socket| {
        let waiting = match socket.protocol {
            Protocol::Tcp => count(socket.queued, "connection"),
            _ => count(socket.queued, "byte"),
        };
        format!(
            "Its socket on {} holds {waiting} that it has not taken.",
            socket.local
        )
    });
    let state = match backlog {
        Some(_) => "is not reading: it is frozen, hung or short of CPU",
        None => "is hung, overloaded or waiting for its own resolver",
    };
    let summary = format!("The query reached {}, which sent no answer.", here.name);
    let finding = case
        .finding(Cause::DnsServerSilent, summary)
        .likely_unless(backlog.is_some())
        .about(here.id)
        .evidence(backlog);
    Some(finding.fix(format!(
        "The network delivered it, and the server {state}. Next: {}",
        log_advice(case.node.pod(here.id))
    )))
}

/// Follows the chain of causes into the DNS server.
pub fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    let is_the_servers_own = exchange
        .origin
        .is_some_and(|origin| node.dns_pods().any(|pod| pod.id == origin));
    if !exchange.is_dns()
        || (is_the_servers_own && exchange.role().is_none_or(|role| role == Role::Upstream))
    {
        return unreachable_upstream(case, consequence).filter(|_| exchange.is_dns());
    }
    let is_the_clusters = node.dns_service().contains(&exchange.server.ip())
        || exchange.role() == Some(Role::Endpoint);
    match consequence.cause {
        Cause::NoEndpoints if is_the_clusters => kubelet::dns_loop(node)
            .or_else(|| kubelet::resolv_conf_missing(node))
            .or_else(|| cut_off_from_the_api(case))
            .or_else(|| not_ready(case)),
        Cause::NoListener if is_the_clusters => {
            kubelet::dns_loop(node).filter(|_| kubelet::has_looped(node))
        }
        Cause::DnsServerError
        | Cause::DnsServerSilent
        | Cause::PacketDropped
        | Cause::UnansweredBeyondNode => {
            let has_arrived = matches!(case.fate.outcome, Outcome::Answered | Outcome::Unanswered);
            match node.is_cluster_name(exchange.question()?.0) {
                true => cut_off_from_the_api(case).filter(|_| has_arrived),
                false => failed_upstream(case)
                    .filter(|_| has_arrived)
                    .or_else(|| only_outside_names_fail(case)),
            }
        }
        _ => None,
    }
}

/// What the server asked in turn: seen passing by, or sent from its pod by nettrace.
fn own_queries<'a>(case: &Case<'a>) -> Vec<&'a Exchange> {
    let server = server_pod(case).map(|pod| pod.id);
    let name = case.exchange.question().map(|(name, _)| name);
    let is_for_the_name = |leg: &Exchange| {
        leg.question()
            .zip(name)
            .is_some_and(|((asked, _), name)| asked.eq_ignore_ascii_case(name))
    };
    let legs = case.others.iter().filter(|leg| {
        server.is_some() && leg.origin == server && !std::ptr::eq(*leg, case.exchange)
    });
    legs.filter(|leg| leg.role().is_none_or(|role| role == Role::Upstream) && is_for_the_name(leg))
        .collect()
}

fn failed_upstream(case: &Case) -> Option<Finding> {
    let (legs, pod) = (own_queries(case), server_pod(case)?);
    let is_itself = |server: SocketAddr| {
        server.port() == DNS_PORT
            && (pod.owns(server.ip()) || case.node.dns_service().contains(&server.ip()))
    };
    if let Some(leg) = legs.iter().find(|leg| is_itself(leg.server)) {
        return Some(kubelet::seen_looping(
            case.of(leg).finding(Cause::DnsLoop, String::new()),
            case.node,
            pod,
            leg.server,
        ));
    }
    // With several resolvers, one that answers is enough.
    if legs.iter().any(|leg| case.succeeded(leg)) {
        return None;
    }
    case.of(legs.first()?).diagnose()
}

/// `case` is the DNS server's own query, and `consequence` what became of it.
fn unreachable_upstream(case: &Case, consequence: &Finding) -> Option<Finding> {
    let is_beyond_this_node = matches!(
        case.fate.outcome,
        Outcome::Left | Outcome::Refused | Outcome::Unseen
    ) && matches!(
        consequence.cause,
        Cause::UnansweredBeyondNode | Cause::NoListener | Cause::PacketDropped
    );
    let upstream = Some(case.exchange.server).filter(|_| is_beyond_this_node)?;
    let summary = format!(
        "The DNS server {} gets no answer from its own resolver, {upstream}.",
        case.client_name()
    );
    let control = case
        .with_role(Role::FromNode)
        .find(|control| control.server == upstream);
    let control = control.map(|control| match case.succeeded(control) {
        true => "The node itself does get an answer from it.".to_owned(),
        false => "The node itself gets no answer from it either.".to_owned(),
    });
    let server = case
        .exchange
        .origin
        .and_then(|id| case.node.dns_server_in(case.node.pod(id)?));
    let finding = case
        .finding(Cause::DnsUpstreamUnreachable, summary)
        .at_most(Confidence::Likely)
        .about(upstream.ip())
        .evidence(control)
        .evidence(
            server.and_then(|server| Some(format!("Its log: {}", server.upstream_line.as_ref()?))),
        );
    Some(finding.fix(format!("Check {} and the firewalls on the way to it, or give the DNS server another resolver: it takes them from the Corefile's `forward` line, usually the node's resolv.conf.", upstream.ip())))
}

/// The server is out of sight, but it answers cluster names over the same path.
fn only_outside_names_fail(case: &Case) -> Option<Finding> {
    let exchange = case.exchange;
    let is_same_path = |control: &&Exchange| {
        control.origin == exchange.origin
            && control.protocol == exchange.protocol
            && control.backend() == exchange.backend()
    };
    case.with_role(Role::ClusterDns)
        .filter(is_same_path)
        .find(|control| case.succeeded(control))?;
    if case.fate.outcome == Outcome::Answered || !own_queries(case).is_empty() {
        return None;
    }
    let summary = format!(
        "The DNS server at {} answers cluster names but not outside ones, so its own resolver is probably not answering.",
        exchange.backend()
    );
    let finding = case
        .finding(Cause::DnsUpstreamUnreachable, summary)
        .at_most(Confidence::Likely)
        .about("");
    Some(finding.fix("Run this on the DNS server's node to follow its own query. Next: `kubectl -n kube-system get pods -l k8s-app=kube-dns -o wide`"))
}

fn cut_off_from_the_api(case: &Case) -> Option<Finding> {
    let probes: Vec<_> = case.with_role(Role::ApiServer).collect();
    let probe = probes
        .first()
        .filter(|_| !probes.iter().any(|probe| case.succeeded(probe)))?;
    let server = probe
        .origin
        .and_then(|id| case.node.dns_server_in(case.node.pod(id)?));
    let mut finding = case.of(probe).diagnose()?;
    finding.summary = format!(
        "{} cannot reach the API server. {}",
        probe.source_name(case.node),
        finding.summary
    );
    // DNS is known to be down, even where this only shows the trail leaving the node.
    finding.confidence = finding.confidence.min(Confidence::Likely);
    Some(finding.evidence(
        server.and_then(|server| Some(format!("Its log: {}", server.api_line.as_ref()?))),
    ))
    .filter(|finding| finding.is_decisive())
}

/// No deeper cause was found, but the server's pod is here and has something to say.
fn not_ready(case: &Case) -> Option<Finding> {
    let server = case
        .node
        .kubernetes
        .dns_servers
        .iter()
        .find(|server| !server.node_local)?;
    let line = server.last_line.as_ref().or(server.api_line.as_ref());
    let unanswered = case
        .with_role(Role::ApiServer)
        .find(|probe| !case.succeeded(probe));
    let state = if server.running {
        "is running but not ready"
    } else {
        "is not running"
    };
    let finding = case
        .finding_by_rule(
            Cause::NoEndpoints,
            format!("The DNS Service has no endpoints: {} {state}.", server.pod),
        )
        .about(case.exchange.server.ip())
        .evidence(line.map(|line| format!("Its log: {line}")))
        .evidence(unanswered.map(|probe| {
            format!(
                "Its connection to the API server at {} got no answer.",
                probe.backend()
            )
        }));
    Some(finding.fix(format!(
        "Next: {}",
        kubectl(&server.pod, &["describe", "pod"], "")
    )))
}
