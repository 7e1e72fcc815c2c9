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

#[cfg(test)]
mod tests {
    use tracer_model::node::Flaw;
    use tracer_model::text::text;

    use super::CAUSE;
    use crate::testing::*;

    fn with_a_flaw(is_running: bool) -> Verdict {
        let mut node = TestNode::a();
        node.kubelet().running = is_running;
        node.kubelet().flaw = Some(Flaw {
            path: "/var/lib/kubelet/config.yaml".into(),
            detail: text!("clusterDNS is no list"),
        });
        node.verdict()
    }

    #[test]
    fn a_flaw_is_the_likely_reason_why_kubelet_is_down() {
        with_a_flaw(false)
            .assert_cause(&CAUSE, Likely)
            .assert_status(Status::Broken);
    }

    #[test]
    fn a_flaw_that_the_running_kubelet_has_not_read_leaves_the_result_open() {
        with_a_flaw(true)
            .assert_cause(&CAUSE, Possible)
            .assert_status(Status::Inconclusive);
    }

    #[test]
    fn a_file_that_nettrace_could_not_read_is_no_flaw() {
        let mut node = TestNode::a();
        node.kubelet()
            .problems
            .push(text!("Its configuration could not be read."));
        node.verdict().assert_healthy();
    }
}
