//! The file from which kubelet makes every pod's resolv.conf is not there.

use tracer_model::node::Node;
use tracer_model::record::AbsentNode;
use tracer_model::text::{FilePath, HostName, Text, text};

use super::{dns_loop, no_endpoints};
use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait};

pub static CAUSE: Cause = Cause {
    id: "resolv-conf-missing",
    manual: Manual {
        section: Section::Dns,
        symptom: "No pod starts on the node.",
        evidence: "kubelet's resolvConf names a file that does not exist, typically \
            systemd-resolved's on a system without it.",
        fix: "Point resolvConf at a file that lists the real nameservers, and restart kubelet. \
            With kubeadm, change the kubelet-config ConfigMap too.",
    },
    rank: Rank::Component,
    traits: &[Trait::StopsPods],
    explains: &[&dns_loop::CAUSE, &no_endpoints::CAUSE],
    checks: Checks {
        behind: Some(behind),
        node: Some(node),
        absent_node: Some(absent_node),
        ..Checks::NONE
    },
};

fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    (consequence.cause == &no_endpoints::CAUSE && case.is_for_cluster_dns())
        .then(|| node(case.node))?
}

fn node(node: &Node) -> Option<Finding> {
    let file = node.handed_resolv_conf().filter(|file| !file.exists)?;
    Some(missing(
        node.name(),
        &file.path,
        text!("The path comes from {}.", file.set_by),
    ))
}

fn absent_node(node: &AbsentNode) -> Option<Finding> {
    let path = node.missing_resolv_conf.as_ref()?;
    let event = text!("An Event on the agent's pod says that kubelet cannot open {path}.");
    Some(missing(&node.name, path, event).about(Subject::File(path.clone())))
}

fn missing(node: &HostName, path: &FilePath, evidence: Text) -> Finding {
    let summary =
        text!("kubelet's resolv.conf, {path}, does not exist, so no pod can start on {node}.");
    let is_systemds = path.starts_with("/run/systemd/resolve/");
    let hint = is_systemds.then(|| text!("That file exists only while systemd-resolved runs."));
    Finding::at(node, &CAUSE, summary).evidence([evidence]).evidence(hint).fix(
        "Point resolvConf at a file that lists the real nameservers, usually /etc/resolv.conf, and restart \
         kubelet. With kubeadm, change the kubelet-config ConfigMap too, or an upgrade will bring it back.",
    )
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_missing_file_is_the_likely_reason_why_dns_has_no_endpoints() {
        let mut node = TestNode::a();
        node.kubelets_resolv_conf().exists = false;
        node.set_endpoints(DNS_SERVICE, &[]);
        node.query(NODE_A, DNS_SERVICE).dropped_by("KUBE-SERVICES");
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn it_does_not_explain_another_empty_service() {
        let mut node = TestNode::a();
        node.kubelets_resolv_conf().exists = false;
        node.set_endpoints(WEB_SERVICE, &[]);
        node.connect(CLIENT, WEB_SERVICE)
            .dropped_by("KUBE-SERVICES");
        node.verdict().assert_cause(&no_endpoints::CAUSE, Proven);
    }

    #[test]
    fn a_file_that_nettrace_could_not_read_is_not_missing() {
        let mut node = TestNode::a();
        node.kubelets_resolv_conf().contents = None;
        node.verdict().assert_healthy();
    }
}
