//! The sources of a run that looks a name up, each with a resolv.conf to go by.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use tracer_model::net::DNS_PORT;
use tracer_model::node::{Namespace, Node, ResolvConf};
use tracer_model::record::Question;
use tracer_model::text::text;
use tracer_node::survey::{Focus, Survey};

use super::source::{Sources, sources};

/// `backends` are those of a Service that the name is expected to lead to.
pub fn dns_clients(
    question: &Question,
    survey: &Survey,
    focus: &Focus,
    backends: &[SocketAddr],
) -> Result<Sources> {
    let node = &survey.node;
    let addresses = node
        .dns_pods()
        .flat_map(Namespace::addresses)
        .filter(|one| !one.is_loopback());
    let servers = Vec::from_iter(
        addresses
            .map(|address| (address, DNS_PORT).into())
            .chain(backends.to_vec()),
    );
    let stand_in = cluster_resolv_conf(node);
    let is_a_client = |pod: &Namespace| {
        let uses_the_cluster = |file: &ResolvConf| {
            file.cluster_domain().is_some()
                || (file.nameservers.iter()).any(|one| node.dns_service().contains(one))
        };
        (pod.resolv_conf.as_ref()).map_or(stand_in.is_some(), uses_the_cluster)
    };
    let mut sources = sources(&question.origin, survey, focus, &servers, is_a_client)?;
    let is_for_the_default_name = question.topic == Default::default();
    let others = sources.spares.iter_mut().chain(&mut sources.last_resort);
    for source in sources.chosen.iter_mut().chain(others) {
        // The node's own resolver is not the cluster's, and is meant only when asked for by name.
        let is_the_node = source.name == *node.name() && (source.picked || is_for_the_default_name);
        if let Some((file, nameserver)) = stand_in
            .as_ref()
            .filter(|_| is_the_node || source.resolv_conf.is_none())
        {
            source.resolv_conf = Some(file.as_str().into());
            let note = text!(
                "{} was given the cluster's resolver settings, with nameserver {nameserver}.",
                source.name
            );
            sources.notes_on_use.insert(source.netns.id, note);
        }
        source.resolv_conf =
            (source.resolv_conf.take()).or_else(|| survey.resolv_conf(node.host.id));
    }
    Ok(sources)
}

/// What kubelet would write for a pod in the default namespace, and the nameserver in it.
fn cluster_resolv_conf(node: &Node) -> Option<(String, IpAddr)> {
    let nameserver =
        (node.kubelet_dns().first().copied()).or_else(|| node.dns_service().first().copied())?;
    let domain = node.cluster_domain();
    let text = format!(
        "search default.svc.{domain} svc.{domain} {domain}\nnameserver {nameserver}\noptions ndots:5\n"
    );
    Some((text, nameserver))
}
