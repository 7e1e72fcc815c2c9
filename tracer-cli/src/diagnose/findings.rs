//! Groups findings by fault and puts the root cause first.

use super::cause::Cause;
use super::finding::{Confidence, Finding};

/// A long watch of a sick node must not grow without bound.
const MAX_FAULTS: usize = 200;

#[derive(Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    /// From findings that are each of a different fault already.
    pub fn distinct(findings: Vec<Finding>) -> Self {
        Self(findings)
    }

    /// Returns the finding if it is the first of its fault.
    pub fn add(&mut self, finding: Finding) -> Option<&Finding> {
        let is_full = self.0.len() >= MAX_FAULTS;
        let same = self.0.iter().position(|known| {
            known.cause == finding.cause && (is_full || is_same_fault(known, &finding))
        });
        let Some(index) = same else {
            self.0.push(finding);
            return self.0.last();
        };
        let known = &mut self.0[index];
        known.count += finding.count;
        None
    }

    /// Surest first. A later finding may be a consequence of the first, so only that one's cause
    /// stays proven.
    pub fn ranked(mut self) -> Vec<Finding> {
        let is_vague = |cause| matches!(cause, Cause::PacketDropped | Cause::DnsServerError);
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
        _ => one.place == other.place || one.subject.is_some(),
    };
    is_same_place && one.subject == other.subject && one.confidence <= other.confidence
}
