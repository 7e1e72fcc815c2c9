//! Groups findings by fault, and puts root causes first.

use crate::finding::{Affected, Confidence, Finding, Subject, Trait};

/// A long watch of a sick node must not grow without bound.
const MAX_FAULTS: usize = 200;

#[derive(Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    /// Returns the finding if it is the first of its kind, or surer than the one that it replaces.
    pub fn add(&mut self, finding: Finding) -> Option<&Finding> {
        let Some(index) = self.position(&finding) else {
            return Some(self.0.push_mut(finding));
        };
        let known = &mut self.0[index];
        let count = known.count + finding.count;
        known.add_affected(&finding.affected);
        if known.confidence <= finding.confidence {
            known.count = count;
            return None;
        }
        *known = Finding {
            count,
            affected: std::mem::take(&mut known.affected),
            ..finding
        };
        Some(known)
    }

    /// Counts one more of a finding that is known already, and as surely. Returns whether it has
    /// then hurt somebody new, or `None` if it is not known.
    pub fn count_again(&mut self, finding: &Finding, affected: &[Affected]) -> Option<bool> {
        let known = self.position(finding).map(|index| &mut self.0[index]);
        let known = known.filter(|known| known.confidence <= finding.confidence)?;
        known.count += 1;
        Some(known.add_affected(affected))
    }

    pub fn ranked(self) -> Vec<Finding> {
        rank(self.0)
    }

    fn position(&self, finding: &Finding) -> Option<usize> {
        let is_full = self.0.len() >= MAX_FAULTS;
        (self.0.iter()).position(|known| {
            known.cause == finding.cause && (is_full || is_repeat(known, finding))
        })
    }
}

/// Surest first. One fault has one proven cause, and independent faults each keep theirs.
pub fn rank(mut findings: Vec<Finding>) -> Vec<Finding> {
    let order = |one: &Finding| {
        (
            !one.is_decisive(),
            one.confidence,
            one.cause.is(Trait::Symptom),
        )
    };
    findings.sort_by_key(order);
    let is_proven = |one: &&Finding| one.confidence == Confidence::Proven;
    let follows: Vec<_> = (findings.iter().enumerate())
        .map(|(index, later)| {
            let mut others = findings
                .iter()
                .enumerate()
                .filter(|(_, one)| is_proven(one));
            is_proven(&later) && others.any(|(at, root)| follows_from(later, root, at < index))
        })
        .collect();
    let demoted = findings.into_iter().zip(follows);
    let mut findings: Vec<_> = demoted
        .map(|(one, follows)| one.likely_unless(!follows))
        .collect();
    findings.sort_by_key(order);
    findings
}

/// Puts first what keeps every pod from starting. Nothing after it can be surer.
pub fn under(root: Finding, findings: Vec<Finding>) -> Vec<Finding> {
    let confidence = root.confidence;
    let later = findings.into_iter().map(|one| one.at_most(confidence));
    [root].into_iter().chain(later).collect()
}

/// Whether `later` may be just another face of the fault that `root` names.
fn follows_from(later: &Finding, root: &Finding, is_root_earlier: bool) -> bool {
    let is_on_its_node = later.place.node == root.place.node;
    // A server's own failed request is at the other end of its clients'.
    let touches_it = (later.ends.zip(root.ends))
        .is_some_and(|((_, backend), (client, other))| backend == other || backend == client);
    let is_in_its_reach = touches_it || (is_on_its_node && root.subject == Subject::WholeNode);
    if later.cause == root.cause || !root.is_decisive() {
        false
    } else if root.cause.explains.contains(&later.cause) && is_in_its_reach {
        true
    } else if later.cause.is_any(&[Trait::Symptom, Trait::Inconclusive]) {
        let may_share_a_client = (later.ends.zip(root.ends))
            .is_none_or(|((own, _), (client, backend))| own == client || own == backend);
        is_root_earlier && (is_in_its_reach || (is_on_its_node && may_share_a_client))
    } else {
        // As a hung server fills both of its sockets.
        is_root_earlier
            && later.cause.rank == root.cause.rank
            && !later.cause.explains.contains(&root.cause)
            && is_on_its_node
            && touches_it
    }
}

fn is_repeat(one: &Finding, other: &Finding) -> bool {
    let is_by_place = one.subject == Subject::Place;
    let is_same_place = match (&one.rule, &other.rule) {
        (Some(one), Some(other)) => {
            (&one.table, &one.chain, &one.text) == (&other.table, &other.chain, &other.text)
        }
        // A drop whose rule was not found is the same fault as one there whose rule was.
        (Some(_), None) | (None, Some(_)) if is_by_place => {
            let (one, other) = (&one.place, &other.place);
            (&one.pod, &one.interface, one.direction)
                == (&other.pod, &other.interface, other.direction)
        }
        _ => one.place == other.place || !is_by_place,
    };
    is_same_place && one.subject == other.subject
}
