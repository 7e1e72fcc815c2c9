//! A NetworkPolicy engine dropped the packet. No command is offered: that would bypass the policy.

use tracer_model::net::Direction;
use tracer_model::node::Namespace;

use crate::diagnose::case::Case;
use crate::diagnose::shell::command;
use crate::diagnose::{Cause, Finding};

/// Chains for what a pod sends, for what it receives, and for either.
const EGRESS: [&str; 5] = [
    "cali-fw-",
    "cali-po-",
    "cali-pro-",
    "WEAVE-NPC-EGRESS",
    "AZURE-NPM-EGRESS",
];
const INGRESS: [&str; 4] = ["cali-tw-", "cali-pi-", "cali-pri-", "AZURE-NPM-INGRESS"];
const EITHER: [&str; 4] = ["KUBE-POD-FW-", "KUBE-NWPLCY-", "WEAVE-NPC", "AZURE-NPM"];

fn is_among(prefixes: &[&str], chain: &str) -> bool {
    // Calico's nftables mode puts the old table's name first.
    prefixes
        .iter()
        .any(|prefix| chain.trim_start_matches("filter-").starts_with(prefix))
}

pub fn is_policy_chain(table: &str, chain: &str) -> bool {
    table.ends_with("network-policies")
        || [&EGRESS[..], &INGRESS, &EITHER]
            .iter()
            .any(|group| is_among(group, chain))
}

pub fn denied(case: &Case) -> Option<Finding> {
    let decision = case.decision()?;
    let rule = decision
        .rule
        .as_ref()
        .filter(|rule| is_policy_chain(&rule.table, &rule.chain) && !rule.matches_invalid)?;
    let tuple = case.last()?.headers.tuple;
    let (sender, receiver) = (
        case.node.pod_at(tuple.source.ip()),
        case.node.pod_at(tuple.destination.ip()),
    );
    let comment = rule.comment.as_deref().unwrap_or_default();
    let is_named = |pod: &&Namespace| {
        pod.name
            .split_once('/')
            .is_some_and(|(_, name)| comment.contains(&format!("name:{name} ")))
    };
    let is_egress = match (sender, receiver) {
        _ if is_among(&EGRESS, &rule.chain) => Some(true),
        _ if is_among(&INGRESS, &rule.chain) => Some(false),
        (Some(_), None) => Some(true),
        (None, Some(_)) => Some(false),
        // kube-router's comment names the pod whose chain it is.
        _ => sender
            .filter(is_named)
            .map(|_| true)
            .or(receiver.filter(is_named).map(|_| false)),
    };
    let name = |pod: Option<&Namespace>, address: std::net::SocketAddr| {
        pod.map_or(address.ip().to_string(), |pod| pod.name.clone())
    };
    let (from, to) = (
        name(sender, tuple.source),
        name(receiver, tuple.destination),
    );
    let port = if case.direction() == Direction::Request {
        tuple.destination.port()
    } else {
        tuple.source.port()
    };
    let traffic = format!("{port}/{}", case.exchange.protocol);
    let (summary, pod) = match is_egress {
        Some(true) => (
            format!("A NetworkPolicy denies egress from {from} to {to} on {traffic}."),
            sender,
        ),
        Some(false) => (
            format!("A NetworkPolicy denies ingress to {to} from {from} on {traffic}."),
            receiver,
        ),
        None => (
            format!("A NetworkPolicy denies egress from {from}, or ingress to {to}, on {traffic}."),
            None,
        ),
    };
    let namespace = pod.and_then(|pod| pod.name.split_once('/'));
    let listing = namespace.and_then(|(namespace, _)| {
        command(&["kubectl", "-n", namespace, "describe", "networkpolicies"])
    });
    let listing = listing.unwrap_or_else(|| "kubectl get networkpolicies -A".to_owned());
    let mut finding = case
        .finding_by_rule(Cause::NetworkPolicyDrop, summary)
        .likely_unless(decision.is_certain);
    finding.place.pod = pod.map(|pod| pod.name.clone());
    Some(finding.fix(format!(
        "If this traffic should pass, allow it in a NetworkPolicy. Next: `{listing}`"
    )))
}
