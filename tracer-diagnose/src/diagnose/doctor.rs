//! What the node's state alone says. No packet backs it, so nothing here is proven.

use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::netfilter::Refusal;
use tracer_model::node::Node;

use super::causes::{
    bridge, conntrack, dns_client, kube_proxy, kubelet, neighbour, overlap, routing, service, stale,
};
use super::{Cause, Finding};

/// The findings, root causes first.
pub fn examine(node: &Node) -> Vec<Finding> {
    let rules = kube_proxy::kernel_feature_missing(node)
        .or_else(|| kube_proxy::not_syncing(node))
        .or_else(|| no_rules(node));
    let dns = kubelet::resolv_conf_missing(node).or_else(|| kubelet::dns_loop(node));
    let dns = dns.or_else(|| no_dns_endpoints(node).filter(|_| rules.is_none()));
    let findings = [
        kubelet::config_invalid(node),
        rules,
        dns,
        forwarding_off(node),
        bridge::netfilter_off_on(node),
        conntrack::full_on(node),
        neighbour::table_full_on(node),
        dns_client::wrong_nameserver_on(node),
        overlap::overlap_on(node),
        stale::in_use_on(node),
    ];
    let mut findings: Vec<_> = findings.into_iter().flatten().collect();
    findings.sort_by_key(|finding| !finding.is_decisive());
    findings
}

fn no_rules(node: &Node) -> Option<Finding> {
    let has_programs = node.host.links.iter().any(|link| !link.programs.is_empty());
    // Only a running kube-proxy says that this node is meant to have rules.
    node.kubernetes.kube_proxy.as_ref().filter(|_| {
        node.services().mode.is_none()
            && node.kubernetes.datapath.is_none()
            && !has_programs
            && !node.host.rules_incomplete
    })?;
    let summary = "This node has kube-proxy but no Service rules at all.".to_owned();
    Some(
        Finding::on_node(node, Cause::ServiceRulesMissing, summary)
            .fix(service::missing_rules_advice(node, None)),
    )
}

fn no_dns_endpoints(node: &Node) -> Option<Finding> {
    let address = node.dns_service().into_iter().next()?;
    let port = node.service_port(Protocol::Udp, (address, DNS_PORT).into())?;
    (port.refusal == Some(Refusal::NoEndpoints)).then(|| {
        let name = port.name.as_deref();
        let shown = name.map_or(address.to_string(), |name| format!("{address} ({name})"));
        let finding = Finding::on_node(node, Cause::NoEndpoints, String::new());
        service::without_endpoints(finding, node, &shown, name)
    })
}

fn forwarding_off(node: &Node) -> Option<Finding> {
    node.pods.iter().find_map(|pod| {
        // An eBPF datapath can forward without the kernel's routing.
        let port = node
            .port_of(pod.id)
            .filter(|port| port.programs.is_empty())?;
        let link = node.host.routing_link(port.index)?;
        pod.routable_addresses().find_map(|address| {
            let finding = Finding::on_node(node, Cause::ForwardingOff, String::new());
            routing::with_forwarding_setting(finding, node, link, address.is_ipv6())
        })
    })
}
