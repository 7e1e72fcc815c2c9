//! Which findings are told in full. The others get a line, or are folded.

use tracer_diagnose::finding::Confidence;
use tracer_diagnose::report::Report;

/// Where a table has a line for each.
const MAX_FAULTS_IN_FULL: usize = 10;

pub fn is_prominent(report: &Report, rank: usize, verbose: bool) -> bool {
    if super::has_a_table(report) {
        return verbose || rank < MAX_FAULTS_IN_FULL;
    }
    // With no journey to tell, as from `doctor`, there is room for each in full.
    if rank == 0 || verbose || report.exchanges.is_empty() {
        return true;
    }
    let (finding, earlier) = (&report.findings[rank], &report.findings[..rank]);
    // A watch of everything meets faults that have nothing to do with each other.
    if !finding.affected.is_empty() {
        return rank < MAX_FAULTS_IN_FULL && (finding.is_decisive() || !earlier[0].is_decisive());
    }
    let is_new_cause = earlier.iter().all(|one| one.cause != finding.cause);
    // On one node, an unproven cause may be no more than a consequence of the first.
    let stands_alone = !report.nodes.is_empty() || finding.confidence == Confidence::Proven;
    finding.is_decisive() && is_new_cause && stands_alone
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{Sample, finding};

    fn prominent(sample: Sample, verbose: bool) -> Vec<usize> {
        let report = sample.report();
        let ranks = 0..report.findings.len();
        ranks
            .filter(|rank| is_prominent(&report, *rank, verbose))
            .collect()
    }

    fn faults() -> Sample {
        Sample::with_findings([
            finding("firewall-drop", Confidence::Proven),
            finding("firewall-drop", Confidence::Proven),
            finding("forwarding-off", Confidence::Proven),
            finding("route-missing", Confidence::Likely),
            finding("route-missing", Confidence::Likely),
            finding("hairpin-off", Confidence::Possible),
            finding("unanswered-beyond-node", Confidence::Proven),
        ])
    }

    #[test]
    fn on_one_node_a_further_cause_must_be_proven() {
        assert_eq!(prominent(faults().traced(), false), [0, 2]);
    }

    #[test]
    fn across_nodes_each_decisive_cause_is_prominent_once() {
        assert_eq!(
            prominent(faults().traced().on_nodes(2, 1, &[1]), false),
            [0, 2, 3]
        );
    }

    #[test]
    fn all_are_prominent_with_verbose_or_without_exchanges() {
        assert_eq!(prominent(faults().traced(), true), Vec::from_iter(0..7));
        assert_eq!(prominent(faults(), false), Vec::from_iter(0..7));
    }

    #[test]
    fn the_first_is_prominent_however_unsure() {
        let guesses =
            ["hairpin-off", "route-missing"].map(|cause| finding(cause, Confidence::Possible));
        assert_eq!(
            prominent(Sample::with_findings(guesses).traced(), false),
            [0]
        );
    }
}
