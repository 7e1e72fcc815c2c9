//! Adds what only a fleet's client knew, which it keeps in a capture of its own.

use tracer_model::record::{AbsentNode, ClusterFacts, Method, Note, Question, Topic, Visibility};
use tracer_model::text::{list, text};

use super::audit::{self, Trace};
use super::recalled;
use crate::analysis::headline;
use crate::evidence::Api;
use crate::finding::Finding;
use crate::ranking::{explain_absence, rank};
use crate::report::{NodeReport, Report, Status};

pub struct ClientCapture {
    pub question: Question,
    pub facts: ClusterFacts,
    pub notes: Vec<Note>,
}

impl ClientCapture {
    /// For the captures of two runs, replayed together. No node is forgotten that either missed.
    pub fn merge(mut self, other: Self) -> Self {
        let is_new = |node: &AbsentNode| self.facts.absent.iter().all(|one| one.name != node.name);
        let absent: Vec<_> = other.facts.absent.into_iter().filter(is_new).collect();
        self.facts.absent.extend(absent);
        self.notes.extend(other.notes);
        self
    }

    /// The report when no node's capture is there.
    pub fn alone(&self) -> Report {
        self.complete(None, &Api::new(&self.facts), Vec::new())
    }

    /// `answers` is the report on the captures that answer the question itself.
    pub(super) fn complete(
        &self,
        answers: Option<Report>,
        api: &Api,
        traces: Vec<Trace>,
    ) -> Report {
        let names = self.facts.absent.iter().map(|node| &node.name);
        let mut report = match (answers, &self.facts.sweep) {
            (None, _) if self.question.method == Method::Recall => {
                recalled::report(Vec::new(), &self.question.topic, api)
            }
            (Some(report), _) if self.question.method == Method::Recall => report,
            (_, Some(sweep)) if self.question.topic == Topic::Cluster => {
                audit::of_a_check(sweep, api, traces)
            }
            (Some(mut report), _) => {
                report.endpoints.clone_from(&self.facts.endpoints);
                audit::add_to_the_answers(&mut report, &self.question, api, traces);
                report
            }
            (None, _) => Report {
                headline: text!("There is no capture of a node"),
                endpoints: self.facts.endpoints.clone(),
                ..Report::new(list(names), Visibility::default(), 0)
            },
        };
        report.notes.splice(..0, self.notes.iter().cloned());
        report.drop_repeated_notes();
        if !self.facts.absent.is_empty() {
            self.add_absent_nodes(&mut report);
        }
        report
    }

    /// While a node has not reported, the cluster is never called healthy.
    fn add_absent_nodes(&self, report: &mut Report) {
        let mut findings = Vec::<Finding>::new();
        for node in &self.facts.absent {
            let finding = explain_absence(node);
            report.nodes.push(NodeReport {
                name: node.name.clone(),
                status: finding
                    .as_ref()
                    .map_or(Status::Inconclusive, |_| Status::Broken),
                causes: finding.iter().map(|finding| finding.cause).collect(),
                backends: Vec::new(),
                absence: Some(node.why.clone()),
            });
            let Some(finding) = finding else { continue };
            let is_alike = |known: &Finding| {
                (known.cause, &known.subject) == (finding.cause, &finding.subject)
            };
            match findings.iter().position(is_alike) {
                Some(index) => &mut findings[index],
                None => findings.push_mut(finding),
            }
            .clients_on
            .push(node.name.clone());
        }
        report.nodes.sort_by(|one, other| one.name.cmp(&other.name));
        headline::with_absent_nodes(report, self.facts.absent.len(), &findings);
        report.findings.extend(findings);
        // The rows of a table point to their findings by their places.
        if report.checks.is_empty() && report.incidents.is_empty() {
            report.findings = rank(std::mem::take(&mut report.findings));
        }
    }
}
