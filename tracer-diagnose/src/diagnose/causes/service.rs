//! A request for a Service that kube-proxy did not translate.

use std::net::IpAddr;

use tracer_model::net::{Direction, is_link_local};
use tracer_model::netfilter::{ProxyMode, Refusal};
use tracer_model::node::Node;
use tracer_model::record::LossKind;
use tracer_model::text::{list, sorted_set};

use crate::diagnose::case::Case;
use crate::diagnose::shell::kubectl;
use crate::diagnose::{Cause, Confidence, Finding};
use crate::journey::Outcome;

/// The request got as far as the node's rules, or nothing shows that it did not.
fn passed_untranslated(case: &Case) -> bool {
    let reached_the_node = case.exchange.request().is_none_or(|request| {
        request
            .events()
            .iter()
            .any(|event| event.netns == case.node.host.id)
    });
    reached_the_node && !case.exchange.is_translated() && case.direction() == Direction::Request
}

fn by_kube_proxy(case: &Case, cause: Cause, summary: String) -> Finding {
    let rule = case.decision().and_then(|decision| decision.rule.as_ref());
    match rule.is_some_and(super::firewall::is_kube_proxys) {
        true => case.finding_by_rule(cause, summary),
        false => case.finding(cause, summary),
    }
}

pub fn refused_by_kube_proxy(case: &Case) -> Option<Finding> {
    let (node, protocol, server) = (case.node, case.exchange.protocol, case.exchange.server);
    let rule = case.decision().and_then(|decision| decision.rule.as_ref());
    // The external traffic policy leaves the endpoints that pods reach, so only its rule shows it.
    let is_external_drop = rule.is_some_and(|rule| {
        super::firewall::is_kube_proxys(rule)
            && (rule.text.contains("has no local endpoints") || rule.text.contains("@no-endpoint-"))
    });
    let is_from_outside = case.exchange.origin.is_none();
    let refusal = (node
        .service_port(protocol, server)
        .and_then(|port| port.refusal))
    .or_else(|| node.node_port(protocol, server)?.refusal)
    .filter(|_| is_from_outside || node.endpoints(protocol, server).is_empty())
    .or(is_external_drop.then_some(Refusal::NoLocalEndpoints))?;
    // A node-local DNS cache answers on the Service's address whatever kube-proxy thinks.
    let was_stopped = case.lost_to(LossKind::Netfilter) || case.fate.outcome == Outcome::Unseen;
    if !passed_untranslated(case) || !was_stopped {
        return None;
    }
    let name = node.service_name(protocol, server);
    let finding = match refusal {
        Refusal::NoEndpoints => {
            let finding = by_kube_proxy(case, Cause::NoEndpoints, String::new());
            without_endpoints(finding, node, &case.describe(server), name)
        }
        Refusal::NoLocalEndpoints => by_kube_proxy(case, Cause::NoLocalEndpoints, format!(
            "Service {} has a Local traffic policy and no ready endpoint on this node, so kube-proxy drops it.",
            case.describe(server)
        ))
        .fix(format!(
            "Run one of its pods on this node, or set its {} to Cluster. See {}.",
            if is_from_outside { "externalTrafficPolicy" } else { "internalTrafficPolicy" },
            kubectl(name.unwrap_or("NAME"), &["describe", "service"], "")
        )),
    };
    Some(
        finding
            .about(server.ip())
            .likely_unless(rule.is_none_or(super::firewall::is_kube_proxys)),
    )
}

/// Completes the finding for the Service that is shown as `shown`.
pub fn without_endpoints(
    finding: Finding,
    node: &Node,
    shown: &str,
    name: Option<&str>,
) -> Finding {
    if node.services().mode != Some(ProxyMode::Ipvs) {
        let summary = format!("Service {shown} has no ready endpoints, so kube-proxy rejects it.");
        return Finding { summary, ..finding }.fix(no_endpoints_advice(name));
    }
    let summary = format!(
        "IPVS has no endpoint for Service {shown}: either none is ready, or its traffic policy is Local and none is on this node."
    );
    Finding { summary, ..finding }
        .at_most(Confidence::Likely)
        .fix("If the Service has ready endpoints, run one of its pods on this node, or set its traffic policy to Cluster. If it has none, find out why its pods are not ready. Next: `kubectl get services,endpointslices -A -o wide`")
}

fn no_endpoints_advice(service: Option<&str>) -> String {
    format!(
        "The network is not at fault: its pods are missing or not ready, or its selector matches none. Next: {}",
        match service {
            Some(name) => kubectl(
                name,
                &["get", "endpointslices", "-o", "wide", "-l"],
                "kubernetes.io/service-name="
            ),
            None => "`kubectl get endpointslices -A`".to_owned(),
        }
    )
}

pub fn port_undefined(case: &Case) -> Option<Finding> {
    let (node, protocol, server) = (case.node, case.exchange.protocol, case.exchange.server);
    let defined: Vec<_> = node
        .service_ports_at(server.ip())
        .filter(|port| port.is_cluster_ip)
        .collect();
    // IPVS also lists the node's own addresses, for NodePorts.
    let is_the_nodes = node
        .host
        .links
        .iter()
        .any(|link| link.has_address(server.ip()) && link.kind != "dummy");
    if defined.is_empty()
        || is_the_nodes
        || node.service_port(protocol, server).is_some()
        || !passed_untranslated(case)
    {
        return None;
    }
    let name = node
        .service_name(protocol, server)
        .map_or(server.ip().to_string(), str::to_owned);
    let ports =
        list(sorted_set(defined.iter().map(|port| {
            format!("{}/{}", port.address.port(), port.protocol)
        })));
    let summary = format!(
        "Service {name} has no port {}/{protocol}; it has {ports}.",
        server.port()
    );
    let forwards_there = defined
        .iter()
        .find(|port| port.endpoints.iter().any(|one| one.port() == server.port()));
    let hint = forwards_there
        .filter(|port| port.protocol == protocol)
        .map(|port| {
            format!(
                "{} is the pods' targetPort, which the Service offers as port {}.",
                server.port(),
                port.address.port()
            )
        });
    let finding = by_kube_proxy(case, Cause::ServicePortUndefined, summary)
        .about(server)
        .evidence(hint);
    Some(finding.fix("Use one of the Service's ports, or add this one to its spec."))
}

pub fn wrong_node_port_address(case: &Case) -> Option<Finding> {
    let (services, server) = (case.node.services(), case.exchange.server);
    let node_port = case.node.node_port(case.exchange.protocol, server)?;
    let is_listed = services
        .node_port_addresses
        .as_ref()
        .is_none_or(|ranges| ranges.iter().any(|range| range.contains(&server.ip())));
    let is_served = is_listed
        && (!server.ip().is_loopback() || (services.node_ports_on_loopback && server.is_ipv4()));
    if is_served || !passed_untranslated(case) {
        return None;
    }
    let name = node_port.name.as_deref().unwrap_or("a Service");
    let summary = format!(
        "{} is a NodePort of {name}, but kube-proxy does not serve NodePorts on {}.",
        server.port(),
        server.ip()
    );
    let served = services
        .node_port_addresses
        .as_ref()
        .map(|ranges| format!("It serves them on {}.", list(ranges)));
    let finding = case
        .finding(Cause::NodeportWrongAddress, summary)
        .about(server)
        .evidence(served);
    Some(finding.fix("Use the node's primary address, or add this one to nodePortAddresses in kube-proxy's configuration. Only iptables mode serves loopback, and only for IPv4."))
}

pub fn rules_missing(case: &Case) -> Option<Finding> {
    let (node, server) = (case.node, case.exchange.server);
    let address = server.ip();
    let is_real = node.host.owns(address) || node.is_pod_address(address) || is_link_local(address);
    if is_real
        || node.host.rules_incomplete
        || node.service_ports_at(address).next().is_some()
        || !passed_untranslated(case)
    {
        return None;
    }
    // An eBPF datapath needs no rules, so only a packet that left untranslated speaks against it.
    let has_programs = case
        .exchange
        .origin
        .and_then(|pod| node.port_of(pod))
        .is_some_and(|port| !port.programs.is_empty());
    let has_datapath =
        node.services().mode.is_none() && (node.kubernetes.datapath.is_some() || has_programs);
    if has_datapath && case.fate.outcome != Outcome::Left {
        return None;
    }
    let (confidence, why) = why_a_service_address(case, address)?;
    let summary = match node.services().mode {
        None => format!(
            "This node has no Service rules at all, so {server} was never translated to a pod."
        ),
        Some(_) if confidence == Confidence::Possible => {
            format!(
                "{server} may be a Service that this node has no rules for; it was not translated, and nothing answered."
            )
        }
        Some(_) => format!(
            "This node has rules for other Services but none for {address}, so it was never translated to a pod."
        ),
    };
    let left_by = case.link().filter(|_| case.fate.outcome == Outcome::Left);
    let finding = by_kube_proxy(case, Cause::ServiceRulesMissing, summary)
        .at_most(confidence)
        .about(if node.services().mode.is_some() {
            address.to_string()
        } else {
            String::new()
        })
        .evidence([why])
        .evidence(left_by.map(|link| {
            format!(
                "The request left on {} with that address unchanged.",
                link.name
            )
        }));
    Some(
        finding
            .likely_unless(!has_datapath)
            .fix(missing_rules_advice(node, Some(address))),
    )
}

pub fn missing_rules_advice(node: &Node, address: Option<IpAddr>) -> String {
    let logs = match node
        .kubernetes
        .kube_proxy
        .as_ref()
        .and_then(|proxy| proxy.pod.as_deref())
    {
        Some(pod) => kubectl(pod, &["logs"], ""),
        None => "`kubectl -n kube-system logs -l k8s-app=kube-proxy`".to_owned(),
    };
    match (node.services().mode, address, &node.kubernetes.datapath) {
        (None, _, Some(datapath)) => format!(
            "Check that {datapath}, or else kube-proxy, is set up to handle Services on this node."
        ),
        (Some(_), Some(address), _) => format!(
            "Check that a Service has this address: `kubectl get services -A | grep -wF {address}`. If one does, kube-proxy is behind: {logs}"
        ),
        _ => format!(
            "kube-proxy has not written its rules here. Check that it runs on this node, and why its syncs fail: {logs}"
        ),
    }
}

fn why_a_service_address(case: &Case, address: IpAddr) -> Option<(Confidence, String)> {
    let node = case.node;
    if let Some(range) = node.service_ranges().find(|range| range.contains(&address)) {
        return Some((
            Confidence::Proven,
            format!("{address} is in the Service range {range}."),
        ));
    }
    // From here on it is guesswork, which a route or a reply from a real host overrules.
    let has_own_route = node
        .host
        .route_to(address)
        .is_some_and(|route| !route.is_default());
    let was_refused_by_it = case.fate.outcome == Outcome::Refused
        && case.icmp_error().is_none_or(|(_, from)| from == address);
    if has_own_route || was_refused_by_it {
        return None;
    }
    if node.kubelet_dns().contains(&address) {
        return Some((
            Confidence::Likely,
            format!("kubelet gives {address} to pods as the cluster's DNS Service."),
        ));
    }
    if case.exchange.is_dns() && super::dns_client::expects_cluster_dns(case) {
        return Some((
            Confidence::Likely,
            format!("{address} is the nameserver of a pod with the cluster's search list."),
        ));
    }
    let range = node.apparent_service_range(address).filter(|_| {
        matches!(
            case.fate.outcome,
            Outcome::Left | Outcome::Refused | Outcome::Unseen
        )
    })?;
    let (confidence, doubt) = match node.services().mode {
        None => (Confidence::Likely, ""),
        Some(ProxyMode::Nftables) if node.service_ranges().next().is_some() => return None,
        Some(_) => (
            Confidence::Possible,
            ", though these rules do not record the Service range",
        ),
    };
    Some((
        confidence,
        format!("{address} is in {range}, among this cluster's Service addresses{doubt}."),
    ))
}
