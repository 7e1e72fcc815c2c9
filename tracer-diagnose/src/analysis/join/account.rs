//! The first reading of a capture: its own node's report, and the legs that others may complete.

use anyhow::{Context, Result};
use tracer_model::capture::Recording;
use tracer_model::record::{Missed, Record};

use super::passage::{Passage, Sample};
use crate::analysis::Analysis;
use crate::diagnose::{Station, Watch};
use crate::report::Report;

pub struct Account {
    pub station: Station,
    pub report: Report,
    pub passages: Vec<Passage>,
}

impl Account {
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
            analysis.feed(record);
        })?;
        analysis.require_node()?;
        let watch = span.map(|(from_ns, until_ns)| Watch {
            scope: analysis.assembler.scope.clone(),
            from_ns,
            until_ns,
            has_ended: analysis.has_ended,
            has_lost_events: analysis.missed != Missed::default(),
        });
        let station = Station::new(&analysis.node, analysis.question.clone(), watch);
        let mut report = analysis.conclude();
        report.keep_only_telling_exchanges();
        Ok(Self {
            station,
            report,
            passages: analysis.sample.map(Sample::finish).unwrap_or_default(),
        })
    }
}
