//! No rule on this node translates a Service's address.

use std::net::IpAddr;

use tracer_model::net::is_link_local;
use tracer_model::netfilter::ProxyMode;
use tracer_model::node::{EbpfDatapath, Link, Node};
use tracer_model::record::NodeBehind;
use tracer_model::text::{Text, count, list, text};

use super::{kube_proxy_not_syncing, no_endpoints, no_listener};
use crate::evidence::{Api, Asked, Case};
use crate::finding::{
    Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject, Trait, advice,
};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "service-rules-missing",
    manual: Manual {
        section: Section::OneNode,
        symptom: "One Service, or all of them, time out on this node.",
        evidence: "The request passed the node untranslated, and no rule names its address. It is \
            proven only when the Service range is known. kube-proxy's iptables mode does not \
            record that range, so there an unknown address is only a suspect. Under Cilium it is \
            proven if the agent lists the Service and the maps lack it. The fleet also gives it for Cilium's maps \
                   that stay behind the API, and for a NodePort that a node does not serve.",
        fix: "Check that the Service exists, then read the log of kube-proxy or Cilium on this node.",
    },
    rank: Rank::Service,
    traits: &[Trait::NobodyThere],
    explains: &[&no_endpoints::CAUSE],
    checks: Checks {
        failure: Some(failure),
        node: Some(node),
        node_note: Some(node_note),
        api: Some(api),
        cluster: Some(cluster),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (node, server) = (case.node, case.exchange.server);
    let (address, has_rules) = (server.ip(), node.services().mode.is_some());
    let is_real = node.host.owns(address) || node.is_pod_address(address) || is_link_local(address);
    if is_real
        || node.host.rules_incomplete
        || node.service_ports_at(address).next().is_some()
        || !case.passed_untranslated()
    {
        return None;
    }
    if let Some(datapath) = node.ebpf_datapath.as_ref().filter(|_| !has_rules) {
        return by_a_datapath(case, datapath);
    }
    // An eBPF datapath needs no rules, so only a packet that left untranslated speaks against it.
    let port = case.exchange.origin.and_then(|pod| node.port_of(pod));
    let has_programs = port.is_some_and(Link::has_programs);
    let has_datapath = !has_rules && (node.kubernetes.datapath.is_some() || has_programs);
    if has_datapath && case.fate.outcome != Outcome::Left {
        return None;
    }
    let (confidence, why) = why_a_service_address(case, address)?;
    let summary = match has_rules {
        false => text!(
            "This node has no Service rules at all, so {server} was never translated to a pod."
        ),
        true if confidence == Confidence::Possible => text!(
            "{server} may be a Service that this node has no rules for; it was not translated, and nothing answered."
        ),
        true => text!(
            "This node has rules for other Services but none for {address}, so it was never translated to a pod."
        ),
    };
    let subject = match has_rules {
        true => Subject::Address(address),
        false => Subject::WholeNode,
    };
    let left_by = case.link().filter(|_| case.fate.outcome == Outcome::Left);
    let finding = case
        .finding_by_kube_proxy(&CAUSE, summary)
        .at_most(confidence)
        .likely_unless(!has_datapath)
        .about(subject)
        .evidence([why])
        .evidence(left_by.map(|link| {
            text!(
                "The request left on {} with that address unchanged.",
                link.name
            )
        }));
    Some(finding.fix(remedy(node, Some(address))))
}

fn by_a_datapath(case: &Case, datapath: &EbpfDatapath) -> Option<Finding> {
    let (server, who) = (case.exchange.server, &datapath.name);
    let address = server.ip();
    // Beyond the node, a router may also answer that it has no way there.
    if !matches!(case.fate.outcome, Outcome::Left | Outcome::Refused)
        || case.was_refused_by(address)
    {
        return None;
    }
    let listed = datapath
        .unwritten_ports
        .iter()
        .find(|port| port.address == server);
    let (confidence, why) = match listed {
        Some(port) => (
            Confidence::Proven,
            text!(
                "Its agent lists that address{}, so it failed to write it.",
                port.name.as_ref().map(|name| text!(" for {name}"))
            ),
        ),
        None => why_a_service_address(case, address)
            .map(|(confidence, why)| (confidence.max(Confidence::Likely), why))?,
    };
    let summary = match (&datapath.ports, confidence) {
        (None, _) | (_, Confidence::Possible) => text!(
            "{server} may be a Service that {who} does not know; it was not translated, and nothing answered."
        ),
        _ => text!(
            "{who}'s maps on this node have no Service at {address}, so it was never translated to a pod."
        ),
    };
    let finding = (case.finding(&CAUSE, summary).at_most(confidence))
        .about(Subject::Address(address))
        .evidence([why]);
    let exists = listed.is_none().then(|| {
        text!("Check that a Service has this address: `kubectl get services -A | grep -wF {address}`. ")
    });
    Some(finding.fix(text!(
        "{exists}Read the log of {who}'s agent on this node, and compare `cilium-dbg service list` with \
         `cilium-dbg bpf lb list` in its pod. A map that is full needs a larger bpf-lb-map-max."
    )))
}

/// A Service that was made a moment ago looks the same.
fn node_note(node: &Node) -> Option<Text> {
    let datapath = node
        .ebpf_datapath
        .as_ref()
        .filter(|it| !it.unwritten_ports.is_empty())?;
    Some(text!(
        "{}'s agent lists Services that its maps lack: {}. `nettrace service` tests one.",
        datapath.name,
        list(datapath.unwritten_ports.iter().map(|port| port.address))
    ))
}

fn node(node: &Node) -> Option<Finding> {
    let has_programs = node.host.links.iter().any(Link::has_programs);
    // Only a running kube-proxy says that this node is meant to have rules.
    let is_missing = node.kubernetes.kube_proxy.is_some()
        && node.services().mode.is_none()
        && node.kubernetes.datapath.is_none()
        && !has_programs
        && !node.host.rules_incomplete;
    let summary = text!("This node has kube-proxy but no Service rules at all.");
    is_missing.then(|| Finding::on_node(node, &CAUSE, summary).fix(remedy(node, None)))
}

fn cluster(api: &Api) -> Vec<Finding> {
    api.facts
        .nodes_behind()
        .filter_map(maps_stay_behind)
        .collect()
}

fn api(seen: &Finding, asked: &Asked) -> Option<Finding> {
    let node = asked.translator();
    if let Some(root) = asked.api.behind(node).and_then(maps_stay_behind) {
        return kube_proxy_not_syncing::because_it_is_behind(root, seen, asked);
    }
    let (port, request) = asked.port().zip(asked.request.as_ref())?;
    let is_unserved = seen.cause == &no_listener::CAUSE
        && asked.is_a_node_port()
        && request.backend == request.server;
    let summary = text!(
        "{node} has no rule for NodePort {} of {}, so it took the request for its own.",
        request.server.port(),
        port.service
    );
    let finding = Finding::at(node, &CAUSE, summary).about(Subject::Port(request.server)).fix(text!(
        "Read the log of the Service proxy on {node}, and see that it serves NodePorts on {}. Next: {}",
        request.server.ip(),
        advice::system_pods_on(node)
    ));
    is_unserved.then(|| finding.behind(seen.clone()))
}

fn maps_stay_behind(behind: &NodeBehind) -> Option<Finding> {
    let (NodeBehind { node, seconds, .. }, who) = (behind, behind.datapath.as_ref()?);
    let summary = text!(
        "{who}'s maps on {node} have been behind the API on {} for at least {seconds} s.",
        count(behind.services, "Service")
    );
    let finding = Finding::at(node, &CAUSE, summary).about(Subject::WholeNode);
    Some(finding.evidence(kube_proxy_not_syncing::lags(behind)).fix(text!(
        "See that {who}'s agent runs there and reaches the API server, and read its log. Next: {}",
        advice::system_pods_on(node)
    )))
}

fn remedy(node: &Node, address: Option<IpAddr>) -> Text {
    let pod = node
        .kubernetes
        .kube_proxy
        .as_ref()
        .and_then(|proxy| proxy.pod.as_ref());
    let logs = pod.map_or(
        text!("`kubectl -n kube-system logs -l k8s-app=kube-proxy`"),
        advice::logs,
    );
    match (node.services().mode, address, &node.kubernetes.datapath) {
        (None, _, Some(datapath)) => {
            text!(
                "Check that {datapath}, or else kube-proxy, is set up to handle Services on this node."
            )
        }
        (Some(_), Some(address), _) => text!(
            "Check that a Service has this address: `kubectl get services -A | grep -wF {address}`. If \
             one does, kube-proxy is behind: {logs}"
        ),
        _ => text!(
            "kube-proxy has not written its rules here. Check that it runs on this node, and why its syncs fail: {logs}"
        ),
    }
}

fn why_a_service_address(case: &Case, address: IpAddr) -> Option<(Confidence, Text)> {
    let node = case.node;
    if let Some(range) = node.service_ranges().find(|range| range.contains(&address)) {
        return Some((
            Confidence::Proven,
            text!("{address} is in the Service range {range}."),
        ));
    }
    // From here on it is guesswork, which a route or a reply from a real host overrules.
    let has_own_route = node
        .host
        .route_to(address)
        .is_some_and(|route| !route.is_default());
    if has_own_route || case.was_refused_by(address) {
        return None;
    }
    if node.kubelet_dns().contains(&address) {
        let why = text!("kubelet gives {address} to pods as the cluster's DNS Service.");
        return Some((Confidence::Likely, why));
    }
    if case.exchange.is_dns() && case.expects_cluster_dns() {
        let why = text!("{address} is the nameserver of a pod with the cluster's search list.");
        return Some((Confidence::Likely, why));
    }
    let is_beyond_sight = matches!(
        case.fate.outcome,
        Outcome::Left | Outcome::Refused | Outcome::Unseen
    );
    let range = node
        .apparent_service_range(address)
        .filter(|_| is_beyond_sight)?;
    let (confidence, doubt) = match node.services().mode {
        None if node.ebpf_datapath.is_none() => (Confidence::Likely, ""),
        None => (
            Confidence::Possible,
            ", though the node does not record the Service range",
        ),
        Some(ProxyMode::Nftables) if node.service_ranges().next().is_some() => return None,
        Some(_) => (
            Confidence::Possible,
            ", though these rules do not record the Service range",
        ),
    };
    Some((
        confidence,
        text!("{address} is in {range}, among this cluster's Service addresses{doubt}."),
    ))
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::CAUSE;
    use crate::testing::*;

    const UNKNOWN: SocketAddr = address([10, 96, 0, 99], 80);

    #[test]
    fn an_address_in_the_service_range_that_passes_untranslated_proves_it() {
        let mut node = TestNode::a();
        node.state.kubernetes.service_ranges = vec![range("10.96.0.0/12")];
        node.connect(CLIENT, UNKNOWN).leaves();
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Address(UNKNOWN.ip()));
    }

    #[test]
    fn a_node_with_no_service_rules_at_all_makes_it_likely() {
        let mut node = TestNode::a();
        node.use_proxy(Proxy::Nothing);
        node.connect(CLIENT, WEB_SERVICE).leaves();
        node.verdict()
            .assert_cause(&CAUSE, Likely)
            .about(Subject::WholeNode);
    }

    #[test]
    fn rules_that_could_not_all_be_read_prove_nothing() {
        let mut node = TestNode::a();
        node.state.host.rules_incomplete = true;
        node.connect(CLIENT, UNKNOWN).leaves();
        node.verdict()
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }

    #[test]
    fn an_ebpf_datapath_needs_no_rules() {
        let mut node = TestNode::a();
        node.use_proxy(Proxy::Nothing);
        node.state.kubernetes.datapath = Some("Cilium".into());
        node.verdict().assert_healthy();
    }
}
