//! Follows each failure through the captures of one run, to the node that can explain it.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};
use tracer_model::capture::Recording;

use super::arrivals::Arrivals;
use super::excerpt::LocalFailure;
use super::node_analysis::NodeAnalysis;
use super::paths::{NodeExcerpt, Paths, splice};
use crate::evidence::{AddressOwners, Api, Asked};
use crate::finding::Finding;
use crate::ranking::{behind_a_far_proxy, explain_across, root_on_another_node, with_the_api};
use crate::report::ExchangeReport;

pub struct Joined<'a> {
    pub analyses: &'a [NodeAnalysis],
    /// The positions of those whose clients are judged.
    pub judged: &'a [usize],
    pub owners: &'a AddressOwners<'a>,
    pub findings: Vec<ClientFinding>,
    /// An exchange that worked.
    pub example: Option<ExchangeReport>,
}

/// A finding, with the capture of the node whose client was hit and the journey that shows it.
pub struct ClientFinding {
    pub capture_index: usize,
    pub finding: Finding,
    pub journey: Option<ExchangeReport>,
}

pub fn follow<T>(
    mut analyses: Vec<(&impl Recording, NodeAnalysis)>,
    api: Option<&Api>,
    conclude: impl FnOnce(Joined) -> T,
) -> Result<T> {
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
    for (one, api) in findings
        .iter_mut()
        .zip(std::iter::repeat(api).map_while(|api| api))
    {
        let request = one.journey.as_ref().map(ExchangeReport::request);
        let dialled = request.as_ref().map(|request| request.server.ip());
        let holder = dialled.and_then(|address| {
            owners
                .holder(address)?
                .into_iter()
                .find(|node| node.addresses.contains(&address))
        });
        let asked = Asked {
            api,
            node: &analyses[one.capture_index].summary.name,
            dialled_node: holder.map(|node| &node.name),
            request,
        };
        one.finding = with_the_api(one.finding.clone(), &asked);
    }
    let healthy = paths
        .iter()
        .filter(|path| path[0].excerpt.finding.is_none());
    let example = healthy.min_by_key(|path| std::cmp::Reverse(path.len()));
    let example = example.map(|path| splice(path, None));
    Ok(conclude(Joined {
        analyses: &analyses,
        judged: &judged,
        owners: &owners,
        findings,
        example,
    }))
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

/// Of the reported finding that stands for one exchange's.
fn position(own: &Finding, reported: &[Finding]) -> Option<usize> {
    let alike = || {
        reported
            .iter()
            .enumerate()
            .filter(|(_, it)| (it.cause, &it.subject) == (own.cause, &own.subject))
    };
    Some(
        alike()
            .find(|(_, it)| it.rule == own.rule)
            .or_else(|| alike().next())?
            .0,
    )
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
    // Each node's findings, with the failures that no path stands for.
    let mut unfollowed = Vec::from_iter(
        analyses
            .iter()
            .map(|analysis| analysis.report.findings.clone()),
    );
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
        let own = first.excerpt.finding.as_ref();
        let Some((own, index)) = own.and_then(|own| Some((own, position(own, reported)?))) else {
            continue;
        };
        unfollowed[first.capture_index][index].take_out(own);
        // It is the far end of another path, which reports it from its client's node.
        if continued.contains(&id(&first)) {
            continue;
        }
        let mut finding = Finding {
            count: 1,
            affected: own.affected.clone(),
            ..explain_across(own, &sightings, owners)
        };
        // Only the client's node saw what was dialled.
        finding.service = reported[index].service.clone().or(finding.service);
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
            report,
            summary,
            local_failures,
            ..
        } = &analyses[capture_index];
        let mut add = |finding: &Finding, count, journey: Option<&ExchangeReport>| {
            let root = journey
                .and_then(|one| root_on_another_node(finding, summary, one.backend.ip(), owners));
            let finding = Finding {
                count,
                affected: finding.affected.clone(),
                ..root.unwrap_or_else(|| finding.clone())
            };
            findings.push(ClientFinding {
                capture_index,
                finding,
                journey: journey.cloned(),
            });
        };
        let unfollowed = &mut unfollowed[capture_index];
        for LocalFailure { finding, journey } in local_failures {
            if let Some(index) = position(finding, &report.findings) {
                unfollowed[index].take_out(finding);
                add(finding, 1, Some(journey));
            }
        }
        for (whole, finding) in report.findings.iter().zip(&*unfollowed) {
            if finding.count > 0 || whole.count == 0 {
                add(
                    finding,
                    finding.count,
                    finding
                        .exchange
                        .and_then(|index| report.exchanges.get(index)),
                );
            }
        }
    }
    findings
}
