//! Under IPVS, a Service with a Local traffic policy and no pod on a node looks to that node just
//! like one with no pods at all. The API can tell them apart.

use tracer_diagnose::diagnose::{Cause, Finding};
use tracer_diagnose::report::Report;
use tracer_model::text::list;

use crate::fleet::api::LocalPolicy;

pub fn correct(report: &mut Report, policy: &LocalPolicy) {
    let mut findings = Vec::new();
    for mut finding in std::mem::take(&mut report.findings) {
        let is_about_it = finding.cause == Cause::NoEndpoints
            && (finding.subject.as_ref())
                .is_none_or(|it| policy.addresses.iter().any(|ip| ip.to_string() == *it));
        let has_none = |client: &String| {
            let deciding = policy.entry_node.as_ref().unwrap_or(client);
            is_about_it && !policy.nodes.contains(deciding)
        };
        let (without, with): (Vec<_>, Vec<_>) =
            finding.clients_on.iter().cloned().partition(has_none);
        if without.is_empty() {
            findings.push(finding);
            continue;
        }
        let rows = report.nodes.iter_mut();
        for row in rows.filter(|row| without.contains(&row.name)) {
            row.causes.retain(|cause| *cause != Cause::NoLocalEndpoints);
            let causes = row.causes.iter_mut();
            let causes = causes.filter(|cause| **cause == Cause::NoEndpoints);
            causes.for_each(|cause| *cause = Cause::NoLocalEndpoints);
        }
        let mut local = no_local_endpoints(finding.clone(), policy);
        narrow(&mut local, without);
        findings.push(local);
        // These nodes do have a pod of it, so the policy does not explain their rules.
        if !with.is_empty() {
            narrow(&mut finding, with);
            finding.evidence.clear();
            findings.push(finding);
        }
    }
    report.findings = findings;
}

fn no_local_endpoints(seen: Finding, policy: &LocalPolicy) -> Finding {
    let LocalPolicy { service, field, .. } = policy;
    let text =
        format!("Run one of its pods on each node that needs it, or set its {field} to Cluster.");
    let finding = Finding {
        cause: Cause::NoLocalEndpoints,
        summary: format!(
            "Service {service} has a Local traffic policy and no ready endpoint on this node, so \
             kube-proxy does not forward it."
        ),
        evidence: vec![format!(
            "The API says that its {field} is Local, and lists endpoints only on {}.",
            list(&policy.nodes)
        )],
        ..seen
    };
    finding.fix(text)
}

/// The journey and the rule are one node's, and stay with the finding that has that node.
fn narrow(finding: &mut Finding, clients: Vec<String>) {
    let node = &finding.place.node;
    if finding.clients_on.contains(node) && !clients.contains(node) {
        finding.place = Finding::at(&clients[0], finding.cause, String::new()).place;
        (finding.exchange, finding.rule) = (None, None);
    }
    finding.clients_on = clients;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The causes and their nodes, once `clients` have found `address` empty. Only `a` has a pod.
    fn corrected(address: &str, clients: &[&str]) -> Vec<String> {
        let finding = Finding {
            clients_on: clients.iter().map(|&name| name.to_owned()).collect(),
            ..Finding::at(clients[0], Cause::NoEndpoints, String::new()).about(address)
        };
        let mut report = Report {
            findings: vec![finding],
            ..Report::default()
        };
        let policy = LocalPolicy {
            service: "shop/cart".to_owned(),
            field: "internalTrafficPolicy",
            addresses: vec![[10, 96, 0, 5].into()],
            entry_node: None,
            nodes: ["a".to_owned()].into(),
        };
        correct(&mut report, &policy);
        let told = |it: &Finding| {
            format!(
                "{} on {} for {}",
                it.cause,
                it.place.node,
                list(&it.clients_on)
            )
        };
        report.findings.iter().map(told).collect()
    }

    #[test]
    fn the_policy_explains_only_its_own_service_on_nodes_without_a_pod() {
        assert_eq!(
            corrected("10.96.0.5", &["b", "c"]),
            ["no-local-endpoints on b for b and c"]
        );
        assert_eq!(corrected("10.96.0.6", &["b"]), ["no-endpoints on b for b"]);
        assert_eq!(
            corrected("10.96.0.5", &["a", "b"]),
            ["no-local-endpoints on b for b", "no-endpoints on a for a"]
        );
    }
}
