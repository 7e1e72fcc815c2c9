//! The pod that the probes came from went away during the run.

use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Trait};

pub static CAUSE: Cause = Cause {
    id: "pod-ended",
    manual: Manual {
        section: Section::NothingElseFits,
        symptom: "The probes of a pod that you named begin to fail.",
        evidence: "The pod was connected to the node when the run began, and has since lost its \
            link or its address. The result is inconclusive.",
        fix: "Name a pod that is running, or leave the choice to nettrace.",
    },
    rank: Rank::LastSighting,
    traits: &[Trait::Inconclusive],
    explains: &[],
    checks: Checks {
        source: Some(source),
        ..Checks::NONE
    },
};

fn source(case: &Case) -> Option<Finding> {
    let pod = case.has_lost_its_client().then(|| case.client_name())?;
    let summary = text!("{pod} ended during the run: it is no longer connected to this node.");
    let mut finding = Finding::on_node(case.node, &CAUSE, summary);
    finding.place.pod = Some(pod);
    Some(finding.fix(
        "Its failed probes say nothing about the network. Name a pod that is running, or leave the choice to nettrace.",
    ))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn the_failure_of_a_named_pod_that_went_away_leaves_the_result_open() {
        let mut node = TestNode::a();
        node.connect(CLIENT, API).leaves();
        node.remove_pod(CLIENT);
        node.verdict()
            .assert_cause(&CAUSE, Likely)
            .assert_status(Status::Inconclusive);
    }

    #[test]
    fn a_pod_that_nettrace_picked_is_only_set_aside() {
        let mut node = TestNode::a();
        node.connect(CLIENT, API).picked().leaves();
        node.connect(WEB, API).picked().answered();
        node.remove_pod(CLIENT);
        node.verdict().assert_healthy();
    }

    #[test]
    fn the_end_of_another_pod_excuses_nothing() {
        let mut node = TestNode::a();
        node.connect(CLIENT, API).leaves();
        node.remove_pod(WEB);
        node.verdict()
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }
}
