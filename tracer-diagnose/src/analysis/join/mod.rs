//! Joins captures from several nodes into one report.
//!
//! A node's snapshot can be large and a fleet has thousands, so no two are held at once by one
//! thread. Each capture is first analysed alone. The watches are then read again, for their part
//! of just the exchanges that left some other node.

mod arrivals;
mod client;
mod excerpt;
mod node_analysis;
mod paths;
mod recalled;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub(super) use arrivals::Arrivals;
pub use client::ClientCapture;
pub(super) use excerpt::Sample;
use node_analysis::{Analysed, NodeAnalysis};
use paths::{NodeExcerpt, Paths, splice};
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};
use tracer_model::capture::Recording;
use tracer_model::record::{ClusterFacts, Method};

use crate::evidence::AddressOwners;
use crate::finding::Finding;
use crate::ranking::{behind_a_far_proxy, explain_across, root_on_another_node, with_the_api};
use crate::report::{ExchangeReport, Report};

/// How many failed exchanges are followed over all captures, and how many in each at least.
const SAMPLE: usize = 8192;
const MIN_SAMPLE: usize = 16;

/// A finding, with the capture of the node whose client was hit and the journey that shows it.
struct ClientFinding {
    capture_index: usize,
    finding: Finding,
    journey: Option<ExchangeReport>,
}

/// Probes and `doctor` runs are judged, and watches show what arrived. Watches alone are judged too.
pub fn join(captures: &[impl Recording]) -> Result<Report> {
    ensure!(!captures.is_empty(), "there is no capture to join");
    let limit = (SAMPLE / captures.len()).max(MIN_SAMPLE);
    let read: Vec<_> = captures
        .par_iter()
        .map(|capture| Analysed::read(capture, limit))
        .collect();
    let (mut analyses, mut clients) = (Vec::new(), Vec::new());
    for (capture, analysed) in captures.iter().zip(read) {
        match analysed? {
            Analysed::Node(analysis) => analyses.push((capture, *analysis)),
            Analysed::Client(client) => clients.push(*client),
        }
    }
    let Some(client) = clients.into_iter().reduce(ClientCapture::merge) else {
        return of_nodes(analyses, &ClusterFacts::default());
    };
    // The run and a replay have them in different orders.
    analyses.sort_by_cached_key(|(_, one)| {
        (one.summary.question.is_a_watch(), one.summary.capture_id())
    });
    let mut report = match client.question.method {
        Method::Recall => recalled::report(
            analyses.into_iter().map(|(_, one)| one).collect(),
            &client.facts,
        ),
        _ if analyses.is_empty() => return Ok(client.alone()),
        _ => of_nodes(analyses, &client.facts)?,
    };
    client.complete(&mut report);
    Ok(report)
}

fn of_nodes(
    mut analyses: Vec<(&impl Recording, NodeAnalysis)>,
    facts: &ClusterFacts,
) -> Result<Report> {
    let mut seen = HashSet::new();
    // The files of one watch can share their reading of the node, and differ only in their times.
    analyses.retain(|(_, NodeAnalysis { summary, .. })| {
        let from_ns = summary.watch.as_ref().map(|watch| watch.from_ns);
        seen.insert((summary.capture_id(), from_ns))
    });
    let (captures, mut analyses): (Vec<_>, Vec<_>) = analyses.into_iter().unzip();
    let has_probes = analyses
        .iter()
        .any(|one| !one.summary.question.is_a_watch());
    let judged: Vec<_> = (0..analyses.len())
        .filter(|&index| analyses[index].summary.question.is_a_watch() != has_probes)
        .collect();

    let arrivals = read_arrivals(&captures, &mut analyses, &judged)?;
    let owners = AddressOwners::new(analyses.iter().map(|analysis| &analysis.summary));
    let node_excerpt = |capture_index: usize, excerpt| NodeExcerpt {
        capture_index,
        summary: &analyses[capture_index].summary,
        excerpt,
    };
    let arrived = arrivals.iter().flat_map(|(capture_index, arrivals)| {
        arrivals
            .excerpts
            .iter()
            .map(|excerpt| node_excerpt(*capture_index, excerpt))
    });
    let paths = Paths::new(arrived);
    let starts = judged.iter().flat_map(|&capture_index| {
        analyses[capture_index]
            .excerpts
            .iter()
            .map(move |excerpt| node_excerpt(capture_index, excerpt))
    });
    let paths: Vec<_> = starts.map(|start| paths.from(start, &owners)).collect();

    let mut findings = client_findings(&analyses, &judged, &paths, &owners);
    for one in &mut findings {
        let client = &analyses[one.capture_index].summary.name;
        one.finding = with_the_api(one.finding.clone(), client, facts);
    }
    let healthy = paths
        .iter()
        .filter(|path| path[0].excerpt.finding.is_none());
    let example = healthy.min_by_key(|path| std::cmp::Reverse(path.len()));
    let example = example.map(|path| splice(path, None));
    Ok(summary::of(
        &analyses, &judged, findings, example, &owners, facts,
    ))
}

fn read_arrivals(
    captures: &[&impl Recording],
    analyses: &mut [NodeAnalysis],
    judged: &[usize],
) -> Result<Vec<(usize, Arrivals)>> {
    let excerpts = judged.iter().flat_map(|&index| &analyses[index].excerpts);
    let wanted: Arc<HashSet<_>> = Arc::new(
        excerpts
            .flat_map(|excerpt| excerpt.visit.onward_ids())
            .collect(),
    );
    let watches: Vec<_> = (0..analyses.len())
        .filter(|&index| analyses[index].summary.watch.is_some() && !wanted.is_empty())
        .collect();
    let read = |&index: &usize| {
        let capture = captures[index];
        let arrivals = Arrivals::read(capture, wanted.clone());
        Ok((
            index,
            arrivals.with_context(|| format!("cannot read {} a second time", capture.name()))?,
        ))
    };
    let arrivals: Vec<_> = watches.par_iter().map(read).collect::<Result<_>>()?;
    for (index, arrivals) in &arrivals {
        if let Some(watch) = &mut analyses[*index].summary.watch {
            watch.has_lost_events |= arrivals.is_incomplete;
        }
    }
    Ok(arrivals)
}

/// Each judged node's findings, completed by what other nodes saw of the same exchanges.
fn client_findings(
    analyses: &[NodeAnalysis],
    judged: &[usize],
    paths: &[Vec<NodeExcerpt>],
    owners: &AddressOwners,
) -> Vec<ClientFinding> {
    let id = |one: &NodeExcerpt| {
        (
            one.capture_index,
            one.excerpt.visit.started_ns,
            one.excerpt.visit.client,
        )
    };
    let continued: HashSet<_> = paths
        .iter()
        .flat_map(|path| path[1..].iter().map(id))
        .collect();
    // For each node's findings, how many exchanges no path stands for.
    let mut unfollowed: Vec<Vec<_>> = analyses
        .iter()
        .map(|analysis| {
            analysis
                .report
                .findings
                .iter()
                .map(|finding| finding.count)
                .collect()
        })
        .collect();
    let mut findings = Vec::new();
    for path in paths {
        let first = path[0];
        let reported = &analyses[first.capture_index].report.findings;
        let has_a_page = first
            .summary
            .question
            .dialled()
            .is_some_and(|it| it.page.is_some());
        let sightings: Vec<_> = path.iter().map(NodeExcerpt::sighting).collect();
        // With a page, the application has given its own answer.
        if let Some(finding) = behind_a_far_proxy(&sightings)
            .filter(|_| first.excerpt.finding.is_none() && !has_a_page)
        {
            let journey = Some(splice(path, None));
            findings.push(ClientFinding {
                capture_index: first.capture_index,
                finding,
                journey,
            });
            continue;
        }
        let Some((own, index)) = first.excerpt.finding.as_ref().and_then(|own| {
            let is_it =
                |known: &Finding| (known.cause, &known.subject) == (own.cause, &own.subject);
            Some((own, reported.iter().position(is_it)?))
        }) else {
            continue;
        };
        unfollowed[first.capture_index][index] =
            unfollowed[first.capture_index][index].saturating_sub(1);
        // It is the far end of another path, which reports it from its client's node.
        if continued.contains(&id(&first)) {
            continue;
        }
        let finding = Finding {
            count: 1,
            ..explain_across(own, &sightings, owners)
        };
        let fault = finding
            .place
            .direction
            .map(|direction| (&finding.place.node, direction));
        let journey = Some(splice(path, fault));
        findings.push(ClientFinding {
            capture_index: first.capture_index,
            finding,
            journey,
        });
    }
    for &capture_index in judged {
        let NodeAnalysis {
            report, summary, ..
        } = &analyses[capture_index];
        for (finding, &count) in report.findings.iter().zip(&unfollowed[capture_index]) {
            if count > 0 || finding.count == 0 {
                let journey = finding
                    .exchange
                    .and_then(|index| report.exchanges.get(index))
                    .cloned();
                let root = journey.as_ref().and_then(|one| {
                    root_on_another_node(finding, summary, one.backend.ip(), owners)
                });
                let finding = Finding {
                    count,
                    ..root.unwrap_or_else(|| finding.clone())
                };
                findings.push(ClientFinding {
                    capture_index,
                    finding,
                    journey,
                });
            }
        }
    }
    findings
}
