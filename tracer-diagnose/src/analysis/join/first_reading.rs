//! The first reading of a capture, which is a node's, a fleet client's or a monitor's.

use anyhow::{Context, Result};
use tracer_model::capture::Recording;
use tracer_model::record::{Missed, Question, Record, Topic};

use super::client::ClientCapture;
use super::excerpt::Sample;
use super::node_analysis::NodeAnalysis;
use super::recalled::Recalled;
use crate::analysis::Analysis;
use crate::evidence::{NodeSummary, WatchSpan};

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
            // Only a sweep's trace has addresses that nobody dialled.
            if let Record::Question(Question {
                topic:
                    Topic::Service {
                        ports,
                        name: None,
                        dialled: None,
                    },
                fleet_run: Some(_),
                ..
            }) = &record
            {
                analysis.sample = Some(Sample::of_a_sweep(limit.max(ports.len() * 2)));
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
        let (excerpts, local_failures) = analysis.sample.map(Sample::finish).unwrap_or_default();
        Ok(Self::Node(Box::new(NodeAnalysis {
            summary,
            report,
            excerpts,
            local_failures,
        })))
    }
}
