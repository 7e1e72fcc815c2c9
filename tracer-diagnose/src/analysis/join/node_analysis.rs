//! The first reading of a capture: its node's own report, and the exchanges that others may complete.

use anyhow::{Context, Result};
use tracer_model::capture::Recording;
use tracer_model::record::{Missed, Question, Record, Topic};

use super::client::ClientCapture;
use super::excerpt::{Excerpt, Sample};
use super::recalled::Recalled;
use crate::analysis::Analysis;
use crate::evidence::{NodeSummary, WatchSpan};
use crate::report::Report;

pub struct NodeAnalysis {
    pub summary: NodeSummary,
    pub report: Report,
    pub excerpts: Vec<Excerpt>,
}

pub enum Analysed {
    Node(Box<NodeAnalysis>),
    Client(Box<ClientCapture>),
    Incident(Box<Recalled>),
}

impl Analysed {
    /// Keeps at most `limit` of the exchanges that failed.
    pub fn read(capture: &impl Recording, limit: usize) -> Result<Self> {
        Self::fold(capture, limit).with_context(|| format!("cannot replay {}", capture.name()))
    }

    fn fold(capture: &impl Recording, limit: usize) -> Result<Self> {
        let mut analysis = Analysis {
            sample: Some(Sample::new(limit)),
            ..Analysis::default()
        };
        let mut span = None;
        capture.play(|record| {
            if let Record::Clock { time_ns } = record {
                span.get_or_insert((time_ns, time_ns)).1 = time_ns;
            }
            // Each address of a sweep's trace needs a journey of its own.
            if let Record::Question(Question {
                topic: Topic::Service { ports, .. },
                fleet_run: Some(_),
                ..
            }) = &record
            {
                analysis.sample = Some(Sample::new(limit.max(ports.len() * 2)));
            }
            analysis.feed(record);
        })?;
        analysis.require_enough()?;
        if let Some(client) = analysis.take_client_capture() {
            return Ok(Self::Client(client.into()));
        }
        if let Some(recalled) = analysis.take_incident() {
            return Ok(Self::Incident(recalled.into()));
        }
        let watch = span.map(|(from_ns, until_ns)| WatchSpan {
            scope: analysis.assembler.scope.clone(),
            from_ns,
            until_ns,
            has_ended: analysis.has_ended,
            has_lost_events: analysis.missed != Missed::default(),
        });
        let summary = NodeSummary::new(&analysis.node, analysis.question.clone(), watch);
        let mut report = analysis.conclude();
        report.keep_only_telling_exchanges();
        Ok(Self::Node(Box::new(NodeAnalysis {
            summary,
            report,
            excerpts: analysis.sample.map(Sample::finish).unwrap_or_default(),
        })))
    }
}
