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
