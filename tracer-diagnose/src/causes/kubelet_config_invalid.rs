//! kubelet would refuse its configuration.

use tracer_model::node::Node;
use tracer_model::text::text;

use crate::finding::{Cause, Checks, Confidence, Finding, Manual, Rank, Section};

pub static CAUSE: Cause = Cause {
    id: "kubelet-config-invalid",
    manual: Manual {
        section: Section::Dns,
        symptom: "kubelet does not start, so no pod does.",
        evidence: "Its configuration does not parse, is no KubeletConfiguration, or has a DNS \
            setting of the wrong type. The finding gives the file. If kubelet still runs with an \
            earlier version of the file, the result is inconclusive.",
        fix: "Correct the file before kubelet is next started.",
    },
    rank: Rank::Kubelet,
    traits: &[],
    explains: &[],
    checks: Checks {
        node: Some(node),
        ..Checks::NONE
    },
};

fn node(node: &Node) -> Option<Finding> {
    let kubelet = node.kubernetes.kubelet.as_ref()?;
    let flaw = kubelet.flaw.as_ref()?;
    let (effect, confidence) = match kubelet.running {
        true => ("will not start again once it stops", Confidence::Possible),
        false => ("cannot start", Confidence::Likely),
    };
    let summary = text!(
        "{} is not a valid configuration, so kubelet {effect}.",
        flaw.path
    );
    let finding = Finding::on_node(node, &CAUSE, summary)
        .at_most(confidence)
        .evidence([text!("{}.", flaw.detail)]);
    Some(finding.fix(
        "Correct the file before kubelet is next started. With kubeadm, `kubeadm upgrade node phase \
         kubelet-config` writes it anew from the cluster's settings.",
    ))
}
