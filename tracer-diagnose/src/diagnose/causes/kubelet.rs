//! kubelet's settings, and the resolv.conf that it hands to pods and so to the cluster's DNS server.

use std::net::{IpAddr, SocketAddr};

use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{Forwarder, HandedResolvConf, Namespace, Node};

use crate::diagnose::{Cause, Confidence, Finding};

fn handed(node: &Node) -> Option<&HandedResolvConf> {
    node.kubernetes.kubelet.as_ref()?.resolv_conf.as_ref()
}

pub fn config_invalid(node: &Node) -> Option<Finding> {
    let kubelet = node.kubernetes.kubelet.as_ref()?;
    let flaw = kubelet.flaw.as_ref()?;
    let (effect, confidence) = match kubelet.running {
        true => ("will not start again once it stops", Confidence::Possible),
        false => ("cannot start", Confidence::Likely),
    };
    let summary = format!(
        "{} is not a valid configuration, so kubelet {effect}.",
        flaw.path
    );
    let finding = Finding::on_node(node, Cause::KubeletConfigInvalid, summary)
        .at_most(confidence)
        .evidence([format!("{}.", flaw.detail)]);
    Some(finding.fix("Correct the file before kubelet is next started. With kubeadm, `kubeadm upgrade node phase kubelet-config` writes it anew from the cluster's settings."))
}

pub fn resolv_conf_missing(node: &Node) -> Option<Finding> {
    let file = handed(node).filter(|file| !file.exists)?;
    let source = format!("The path comes from {}.", file.set_by);
    Some(resolv_conf_missing_on(node.name(), &file.path, source))
}

pub fn resolv_conf_missing_on(node: &str, path: &str, evidence: String) -> Finding {
    let summary =
        format!("kubelet's resolv.conf, {path}, does not exist, so no pod can start on {node}.");
    let of_systemd = path.starts_with("/run/systemd/resolve/");
    let hint = of_systemd.then(|| "That file exists only while systemd-resolved runs.".to_owned());
    let finding = Finding::at(node, Cause::ResolvConfMissing, summary)
        .evidence([evidence])
        .evidence(hint);
    finding.fix("Point resolvConf at a file that lists the real nameservers, usually /etc/resolv.conf, and restart kubelet. With kubeadm, change the kubelet-config ConfigMap too, or an upgrade will bring it back.")
}

pub fn has_looped(node: &Node) -> bool {
    node.kubernetes
        .dns_servers
        .iter()
        .any(|server| server.loop_line.is_some())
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

pub fn dns_loop(node: &Node) -> Option<Finding> {
    apparent_loop(node).filter(|_| !is_out_of_sight(node))
}

pub fn dns_loop_note(node: &Node) -> Option<String> {
    apparent_loop(node).filter(|_| is_out_of_sight(node))?;
    Some(format!(
        "A nameserver in {} would lead a DNS server's pod on this node back to itself, unless its Corefile names another resolver.",
        handed(node)?.path
    ))
}

fn apparent_loop(node: &Node) -> Option<Finding> {
    let servers: Vec<_> = node
        .kubernetes
        .dns_servers
        .iter()
        .filter(|server| !server.node_local)
        .collect();
    let forwarders: Vec<_> = servers
        .iter()
        .filter_map(|server| server.forwarders.as_ref())
        .collect();
    // With no Corefile in sight, assume the usual `forward . /etc/resolv.conf`.
    let inherits = forwarders.is_empty()
        || forwarders
            .iter()
            .copied()
            .flatten()
            .any(|one| matches!(one, Forwarder::File(_)));
    let inherited = handed(node).filter(|_| inherits).and_then(|file| {
        let nameserver = file
            .contents
            .as_ref()?
            .nameservers
            .iter()
            .find(|address| leads_back(node, **address))?;
        Some(format!(
            "{} names {nameserver}, which for the DNS pod is itself",
            file.path
        ))
    });
    let configured = forwarders
        .iter()
        .copied()
        .flatten()
        .find_map(|forwarder| match forwarder {
            Forwarder::Address(address)
                if address.port() == DNS_PORT && leads_back(node, address.ip()) =>
            {
                Some(format!(
                    "its Corefile forwards to {}, which is itself",
                    address.ip()
                ))
            }
            _ => None,
        });
    let looped = servers.iter().find_map(|server| {
        Some(format!(
            "{}'s log: {}",
            server.pod,
            server.loop_line.as_ref()?
        ))
    });
    let is_inherited = inherited.is_some();
    let why = configured.or(inherited).or_else(|| {
        looped
            .as_ref()
            .map(|_| "its resolver sends the queries back to it".to_owned())
    })?;
    let verb = if looped.is_some() {
        "crashes on a forwarding loop"
    } else {
        "loops when it runs on this node, or on one set up alike"
    };
    let summary = format!("The cluster's DNS server {verb}: {why}.");
    let source = handed(node)
        .filter(|_| is_inherited)
        .map(|file| format!("The DNS pod inherits that file through {}.", file.set_by));
    let doubt = (forwarders.is_empty() && looped.is_none()).then(|| {
        "Its Corefile was not found here. If the `forward` line names a resolver, there is no loop."
            .to_owned()
    });
    Some(
        Finding::on_node(node, Cause::DnsLoop, summary)
            .evidence(looped)
            .evidence(source)
            .evidence(doubt)
            .fix(ADVICE),
    )
}

/// Completes a finding for a query that the server was seen sending to itself.
pub fn seen_looping(
    finding: Finding,
    node: &Node,
    pod: &Namespace,
    upstream: SocketAddr,
) -> Finding {
    let file = handed(node).filter(|file| {
        file.contents
            .as_ref()
            .is_some_and(|contents| contents.nameservers.contains(&upstream.ip()))
    });
    let from = file
        .map(|file| format!(", a nameserver in {}", file.path))
        .unwrap_or_default();
    let summary = format!(
        "The DNS server {} forwards queries to {}{from}, which is itself.",
        pod.name,
        upstream.ip()
    );
    Finding { summary, ..finding }.about("").fix(ADVICE)
}

const ADVICE: &str = "Give the DNS server a real resolver: set kubelet's resolvConf to a file that lists one \
    (/run/systemd/resolve/resolv.conf under systemd-resolved) and restart kubelet, or name one in the \
    Corefile's `forward` line. Then: `kubectl -n kube-system rollout restart deployment coredns`";
