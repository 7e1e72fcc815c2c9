//! Groups findings by fault and puts the root cause first.

use super::cause::Cause;
use super::finding::{Confidence, Finding, Place};

/// A long watch of a sick node must not grow without bound.
const MAX_FAULTS: usize = 200;

#[derive(Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    /// From findings that are each of a different fault already.
    pub fn distinct(findings: Vec<Finding>) -> Self {
        Self(findings)
    }

    /// Returns the finding if it is the first of its fault, or surer than the one that it replaces.
    pub fn add(&mut self, finding: Finding) -> Option<&Finding> {
        let Some(index) = self.position(&finding) else {
            return Some(self.0.push_mut(finding));
        };
        let known = &mut self.0[index];
        let count = known.count + finding.count;
        if known.confidence <= finding.confidence {
            known.count = count;
            return None;
        }
        *known = Finding { count, ..finding };
        Some(known)
    }

    /// Counts one more of a fault that is known already, and as surely. Returns whether it was.
    pub fn count_again(&mut self, finding: &Finding) -> bool {
        let known = self.position(finding).map(|index| &mut self.0[index]);
        let known = known.filter(|known| known.confidence <= finding.confidence);
        known.map(|known| known.count += 1).is_some()
    }

    fn position(&self, finding: &Finding) -> Option<usize> {
        let is_full = self.0.len() >= MAX_FAULTS;
        self.0.iter().position(|known| {
            known.cause == finding.cause && (is_full || is_same_fault(known, finding))
        })
    }

    /// Surest first. A later finding may be a consequence of the first, so only that one's cause
    /// stays proven.
    pub fn ranked(mut self) -> Vec<Finding> {
        let is_vague = |cause| {
            matches!(
                cause,
                Cause::PacketDropped | Cause::DnsServerError | Cause::DnsServerSilent
            )
        };
        self.0.sort_by_key(|finding| {
            (
                !finding.is_decisive(),
                finding.confidence,
                is_vague(finding.cause),
            )
        });
        let root = self.0.first().map(|first| first.cause);
        self.0
            .into_iter()
            .map(|finding| {
                let is_root = Some(finding.cause) == root;
                if is_root {
                    finding
                } else {
                    finding.at_most(Confidence::Likely)
                }
            })
            .collect()
    }
}

fn is_same_fault(one: &Finding, other: &Finding) -> bool {
    let is_same_place = match (&one.rule, &other.rule) {
        (Some(one), Some(other)) => {
            (&one.table, &one.chain, &one.text) == (&other.table, &other.chain, &other.text)
        }
        // A drop whose rule was not found is the same fault as one there whose rule was.
        (Some(_), None) | (None, Some(_)) if one.subject.is_none() => {
            let spot =
                |place: &'_ Place| (place.pod.clone(), place.interface.clone(), place.direction);
            spot(&one.place) == spot(&other.place)
        }
        _ => one.place == other.place || one.subject.is_some(),
    };
    is_same_place && one.subject == other.subject
}
