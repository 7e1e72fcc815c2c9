//! Runs the analysis, and asserts on its report.

use tracer_model::record::Record;
use tracer_model::text::Text;

use super::node::TestNode;
use crate::analysis::{Analysis, join};
use crate::finding::{Cause, Confidence, Finding, Subject};
use crate::report::{Report, Status};

#[must_use = "assert something about it"]
pub struct Verdict {
    pub report: Report,
}

impl TestNode {
    /// With no request and no watch, this is what `doctor` says.
    pub fn verdict(&self) -> Verdict {
        let mut analysis = Analysis::default();
        for record in self.records() {
            analysis.feed(record);
        }
        Verdict {
            report: analysis.finish(),
        }
    }

    pub fn verdict_with(&self, other: &Self) -> Verdict {
        Verdict::of_captures(&[self.records(), other.records()])
    }
}

impl Verdict {
    pub fn of_captures(captures: &[Vec<Record>]) -> Self {
        Self {
            report: join(captures).unwrap(),
        }
    }

    /// It is the only finding.
    #[track_caller]
    pub fn assert_cause(&self, cause: &Cause, confidence: Confidence) -> &Self {
        self.assert_causes(&[(cause, confidence)])
    }

    /// These are all of the findings, in order.
    #[track_caller]
    pub fn assert_causes(&self, expected: &[(&Cause, Confidence)]) -> &Self {
        let findings = self.report.findings.iter();
        let found: Vec<_> = findings.map(|one| (one.cause, one.confidence)).collect();
        assert_eq!(found, expected, "{:#?}", self.sentences());
        self
    }

    /// The subject of the first finding.
    #[track_caller]
    pub fn about(&self, subject: Subject) -> &Self {
        assert_eq!(self.first().subject, subject);
        self
    }

    /// Some sentence of the first finding has these words.
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        let finding = self.first();
        let all = [&finding.summary, &finding.fix.text]
            .into_iter()
            .chain(&finding.evidence)
            .chain(&finding.fix.commands);
        let all: Vec<_> = all.map(Text::to_string).collect();
        assert!(
            all.iter().any(|sentence| sentence.contains(words)),
            "{all:#?}"
        );
        self
    }

    /// The node that the first finding is placed on.
    #[track_caller]
    pub fn on_node(&self, name: &str) -> &Self {
        assert_eq!(self.first().place.node, name);
        self
    }

    #[track_caller]
    pub fn assert_status(&self, status: Status) -> &Self {
        assert_eq!(self.report.status, status, "{:#?}", self.sentences());
        self
    }

    #[track_caller]
    pub fn assert_healthy(&self) -> &Self {
        self.assert_causes(&[]).assert_status(Status::Healthy)
    }

    #[track_caller]
    pub fn first(&self) -> &Finding {
        self.report.findings.first().expect("there is no finding")
    }

    /// For the message of a failed assertion.
    fn sentences(&self) -> Vec<String> {
        let summaries = self.report.findings.iter().map(|one| &one.summary);
        let all = [&self.report.headline].into_iter().chain(summaries);
        all.map(Text::to_string).collect()
    }
}
