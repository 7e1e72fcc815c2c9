//! Joins captures from several nodes into one report.
//!
//! A node's snapshot can be large and a fleet has thousands, so no two are held at once by one
//! thread. Each capture is first analysed alone. The watches are then read again, for their part
//! of just the exchanges that left some other node.

mod arrivals;
mod audit;
mod client;
mod excerpt;
mod first_reading;
mod following;
mod node_analysis;
mod paths;
pub(super) mod recalled;
mod summary;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
pub(super) use arrivals::Arrivals;
use audit::Trace;
pub use client::ClientCapture;
pub(super) use excerpt::Sample;
use first_reading::Analysed;
use following::follow;
use node_analysis::NodeAnalysis;
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};
use recalled::Recalled;
use tracer_model::capture::Recording;
use tracer_model::record::{ClusterFacts, Method, Topic};

use crate::evidence::{Api, FailedRequest};
use crate::report::Report;

/// How many failed exchanges are followed over all captures, and how many in each at least.
const SAMPLE: usize = 8192;
const MIN_SAMPLE: usize = 16;

struct Contents<'a, R> {
    analyses: Vec<(&'a R, NodeAnalysis)>,
    client: Option<ClientCapture>,
    incidents: Vec<Recalled>,
}

/// Probes and `doctor` runs are judged, and watches show what arrived. Watches alone are judged too.
pub fn join(captures: &[impl Recording]) -> Result<Report> {
    let Contents {
        mut analyses,
        client,
        mut incidents,
    } = read(captures)?;
    if client.is_none() && !incidents.is_empty() {
        ensure!(
            analyses.is_empty(),
            "a monitor's incidents cannot be joined with other captures"
        );
        return Ok(recalled::report(
            incidents,
            &Topic::Cluster,
            &Api::new(&ClusterFacts::default()),
        ));
    }
    let Some(client) = client else {
        return follow(analyses, None, |joined| summary::of(joined, true));
    };
    // The run and a replay have them in different orders.
    analyses.sort_by_cached_key(|(_, one)| {
        (one.summary.question.is_a_watch(), one.summary.capture_id())
    });
    let api = Api::new(&client.facts);
    let mut traces = Vec::new();
    for run in client.facts.sweep.iter().flat_map(|sweep| &sweep.traces) {
        let is_its =
            |(_, one): &mut (_, NodeAnalysis)| one.summary.question.fleet_run.as_ref() == Some(run);
        let its = Vec::from_iter(analyses.extract_if(.., is_its));
        if its
            .iter()
            .any(|(_, one)| !one.summary.question.is_a_watch())
        {
            traces.push(follow(its, Some(&api), Trace::of)?);
        }
    }
    let is_whole = client.facts.absent.is_empty();
    let answers = match client.question.method {
        Method::Recall => {
            incidents.extend(
                analyses
                    .into_iter()
                    .filter_map(|(_, one)| Recalled::of_a_journey(one)),
            );
            Some(recalled::report(incidents, &client.question.topic, &api))
        }
        _ if analyses.is_empty() => None,
        _ => Some(follow(analyses, Some(&api), |joined| {
            summary::of(joined, is_whole)
        })?),
    };
    Ok(client.complete(answers, &api, traces))
}

/// Those that a fleet's client may want to ask the API about.
pub fn failed_requests(captures: &[impl Recording]) -> Result<Vec<FailedRequest>> {
    follow(read(captures)?.analyses, None, |joined| {
        joined
            .findings
            .iter()
            .filter_map(|one| Some(one.journey.as_ref()?.request()))
            .collect()
    })
}

fn read<R: Recording>(captures: &[R]) -> Result<Contents<'_, R>> {
    ensure!(!captures.is_empty(), "there is no capture to join");
    let limit = (SAMPLE / captures.len()).max(MIN_SAMPLE);
    let read: Vec<_> = captures
        .par_iter()
        .map(|capture| Analysed::read(capture, limit))
        .collect();
    let (mut analyses, mut clients, mut incidents) = (Vec::new(), Vec::new(), Vec::new());
    for (capture, analysed) in captures.iter().zip(read) {
        match analysed? {
            Analysed::Node(analysis) => analyses.push((capture, *analysis)),
            Analysed::Client(client) => clients.push(*client),
            Analysed::Incident(recalled) => incidents.push(*recalled),
        }
    }
    Ok(Contents {
        analyses,
        client: clients.into_iter().reduce(ClientCapture::merge),
        incidents,
    })
}
