//! Folds a capture's records into a report.
//!
//! A live run feeds it each record as it is made, and a replay feeds it the same ones from a file.
//! Nothing else goes in, not even the time, so the two cannot disagree.

mod coverage;
mod headline;
mod join;
mod observer;
mod probed;
mod watched;

use std::sync::Arc;

use crate::capture::{ProbeId, Question, Record, Subject, Visibility};
use crate::diagnose::{Finding, examine, node_notes};
use crate::journey::{Assembler, Exchange};
use crate::node::Node;
use crate::report::Report;
pub use join::join;
use join::{Sample, Witness};
pub use observer::Observer;
use watched::Watched;

/// How the note that names the picked pods ends.
pub const PICKED_NOTE_END: &str = "to probe from; --pod names another.";

#[derive(Default)]
pub struct Analysis {
    question: Question,
    visibility: Visibility,
    baseline: Option<Arc<Node>>,
    node: Arc<Node>,
    assembler: Assembler,
    watched: Watched,
    notes: Vec<String>,
    lost_events: u64,
    clock_ns: u64,
    latest_event_ns: u64,
    has_ended: bool,
    /// While captures are being joined, these collect what that needs.
    sample: Option<Sample>,
    witness: Option<Witness>,
}

impl Analysis {
    /// Returns the faults that a watch has just met for the first time.
    pub fn feed(&mut self, record: Record) -> Vec<Finding> {
        match record {
            Record::Question(question) => self.question = question,
            Record::Visibility(visibility) => self.visibility = visibility,
            Record::Node(node) => {
                self.keep_the_baseline_recent(&node);
                self.assembler.host = node.host.id;
                self.baseline.get_or_insert_with(|| node.clone());
                self.node = node;
            }
            Record::Scope(scope) => self.assembler.scope = scope,
            Record::Probe(probe) => self.assembler.add_probe(probe),
            Record::Response { probe, response } => self.assembler.add_response(probe, response),
            Record::Event(event) => {
                self.latest_event_ns = event.time_ns;
                self.assembler.add_event(event);
            }
            Record::Rule {
                netns,
                headers,
                step,
            } => self.assembler.add_rule(netns, &headers, step),
            Record::Lost { events } => {
                self.lost_events = self.lost_events.saturating_add(events);
                self.assembler.add_loss();
                if let Some(observer) = &mut self.watched.observer {
                    observer.lost(events);
                }
            }
            Record::Note(note) => self.notes.push(note),
            Record::Clock { time_ns } => {
                self.clock_ns = time_ns;
                return self.judge_finished();
            }
            Record::End { time_ns } => (self.clock_ns, self.has_ended) = (time_ns, true),
        }
        Vec::new()
    }

    pub fn require_node(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.baseline.is_some(),
            "it is cut short before its description of the node"
        );
        Ok(())
    }

    pub fn latest_event_ns(&self) -> u64 {
        self.latest_event_ns
    }

    /// A probe's exchange as it stands.
    pub fn probe(&self, id: ProbeId) -> Option<Exchange> {
        let mut exchange = self.assembler.probe(id)?.clone();
        exchange.drop_copies(&self.node);
        Some(exchange)
    }

    pub fn open_exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.assembler.open()
    }

    pub fn finish(mut self) -> Report {
        self.conclude()
    }

    fn conclude(&mut self) -> Report {
        let mut report = Report::new(self.node.name(), self.visibility.clone(), self.lost_events);
        report.notes = std::mem::take(&mut self.notes);
        if !self.has_ended {
            report.notes.push(
                "The capture is cut short, and was read up to its last whole record.".to_owned(),
            );
        }
        if self.lost_events > 0 {
            report.notes.push(format!("{} events were lost, which weakens any verdict that rests on a packet not being seen.", self.lost_events));
        }
        let is_doctor = self.question.subject == Subject::Doctor;
        report.notes.extend(node_notes(&self.node, is_doctor));
        if is_doctor {
            report.findings = examine(&self.node);
            coverage::of_doctor(&mut report, &self.node);
            headline::of_doctor(&mut report);
        } else if self.question.watch {
            self.finish_watch(&mut report);
        } else {
            self.finish_probes(&mut report);
        }
        let mut seen = std::collections::HashSet::new();
        report.notes.retain(|note| seen.insert(note.clone()));
        report
    }

    fn baseline(&self) -> Arc<Node> {
        self.baseline.clone().unwrap_or_default()
    }
}
