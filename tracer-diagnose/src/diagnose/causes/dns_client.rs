//! The pod's own resolver settings.

use std::net::IpAddr;

use tracer_model::net::is_link_local;
use tracer_model::node::Node;
use tracer_model::record::{Answer, Response, Role};
use tracer_model::text::{count, list};

use crate::diagnose::case::Case;
use crate::diagnose::{Cause, Finding};
use crate::journey::Exchange;

/// Whether the client asked this server because its resolv.conf takes it for the cluster's.
pub fn expects_cluster_dns(case: &Case) -> bool {
    let of_probe = case
        .exchange
        .probe
        .as_ref()
        .map(|probe| probe.in_cluster_domain && probe.role == Role::Main);
    of_probe.unwrap_or_else(|| {
        let file = case
            .exchange
            .origin
            .and_then(|id| case.node.pod(id)?.resolv_conf.as_ref());
        file.is_some_and(|file| {
            file.cluster_domain().is_some()
                && file.nameservers.first() == Some(&case.exchange.server.ip())
        })
    })
}

/// A node-local cache is a proper nameserver too, and when it is down it is the one at fault.
fn is_proper(node: &Node, nameserver: IpAddr) -> bool {
    let is_on_the_node = !nameserver.is_loopback() && node.host.owns(nameserver);
    node.dns_service().contains(&nameserver) || is_on_the_node || is_link_local(nameserver)
}

pub fn wrong_nameserver(case: &Case, consequence: &Finding) -> Option<Finding> {
    let (node, nameserver) = (case.node, case.exchange.server.ip());
    let means_nobody_is_there = matches!(
        consequence.cause,
        Cause::ServiceRulesMissing
            | Cause::ServicePortUndefined
            | Cause::UnansweredBeyondNode
            | Cause::NoListener
            | Cause::DnsServerError
            | Cause::DnsServerSilent
            | Cause::PacketDropped
    );
    let is_for_the_cluster = expects_cluster_dns(case)
        || (case.exchange.role() == Some(Role::Main)
            && node.is_cluster_name(case.exchange.question()?.0));
    if !means_nobody_is_there || !is_for_the_cluster || is_proper(node, nameserver) {
        return None;
    }
    let mut controls = case
        .with_role(Role::ClusterDns)
        .filter(|control| control.origin == case.exchange.origin);
    let control = controls.find(|control| {
        control.server.ip() != nameserver && answer_of(control).is_some_and(Answer::resolves)
    })?;
    let summary = format!(
        "{} sends its queries to {nameserver}, but the cluster's DNS Service is {}.",
        case.client_name(),
        case.describe(control.server)
    );
    let mut finding = case
        .finding(Cause::DnsWrongNameserver, summary)
        .about(nameserver);
    finding.place.pod = case
        .exchange
        .origin
        .and_then(|id| node.pod(id))
        .map(|pod| pod.name.clone());
    let finding = finding.evidence([format!(
        "From the same place, {} answers.",
        control.server.ip()
    )]);
    Some(finding.fix(nameserver_advice(node, nameserver, control.server.ip())))
}

pub fn wrong_nameserver_on(node: &Node) -> Option<Finding> {
    let nameserver = *node.kubelet_dns().first()?;
    let service = node
        .dns_service()
        .into_iter()
        .find(|service| service.is_ipv4() == nameserver.is_ipv4())?;
    let is_some_service = node
        .service_ports_at(nameserver)
        .any(|port| port.address.port() == tracer_model::net::DNS_PORT);
    (!is_proper(node, nameserver) && !is_some_service).then(|| {
        let summary = format!("kubelet gives pods the nameserver {nameserver}, but the cluster's DNS Service is {service}.");
        Finding::on_node(node, Cause::DnsWrongNameserver, summary).fix(nameserver_advice(node, nameserver, service))
    })
}

fn nameserver_advice(node: &Node, wrong: IpAddr, right: IpAddr) -> String {
    match node
        .kubernetes
        .kubelet
        .as_ref()
        .filter(|kubelet| kubelet.cluster_dns.contains(&wrong))
    {
        Some(kubelet) => format!(
            "Set clusterDNS to {right} in {}, restart kubelet, and recreate the pods.",
            kubelet.config_path.as_deref().unwrap_or("kubelet's flags")
        ),
        None => format!(
            "Check the pod's dnsPolicy and dnsConfig (a host-network pod needs ClusterFirstWithHostNet), and that kubelet's clusterDNS is {right}. Then recreate the pod."
        ),
    }
}

pub fn answer_of(exchange: &Exchange) -> Option<&Answer> {
    exchange.response.as_ref().and_then(Response::answer)
}

/// `case` is the probe for the name as typed, sent because a search suffix got the answer.
pub fn search_hijack(case: &Case) -> Option<Finding> {
    let (name, _) = case.exchange.question()?;
    let real = answer_of(case.exchange).filter(|answer| answer.resolves())?;
    let tried: Vec<_> = case
        .with_role(Role::Main)
        .filter(|probe| probe.origin == case.exchange.origin)
        .collect();
    let hit = tried
        .iter()
        .position(|probe| answer_of(probe).is_some_and(Answer::resolves))?;
    let (taken, (longer, _)) = (answer_of(tried[hit])?, tried[hit].question()?);
    if taken
        .addresses
        .iter()
        .any(|address| real.addresses.contains(address))
    {
        return None;
    }
    let suffix = longer.strip_prefix(name)?.trim_end_matches('.');
    let summary = format!(
        "{} resolves to {} through the search suffix {suffix}, when it really is {}.",
        name.trim_end_matches('.'),
        list(&taken.addresses),
        list(&real.addresses)
    );
    let mut finding = case
        .of(tried[hit])
        .finding(Cause::DnsSearchHijack, summary)
        .about(suffix);
    finding.place.pod = case
        .exchange
        .origin
        .and_then(|id| case.node.pod(id))
        .map(|pod| pod.name.clone());
    let evidence = format!(
        "The name has fewer dots than ndots, so {longer} was tried first, after {} that found nothing.",
        count(hit, "lookup")
    );
    Some(finding.evidence([evidence]).fix(format!(
        "End the name with a dot, or lower ndots in the pod's dnsConfig. For every pod, take {suffix} out of the search line that kubelet inherits from the node, or remove that zone's wildcard."
    )))
}
