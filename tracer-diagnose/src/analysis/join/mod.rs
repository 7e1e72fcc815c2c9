//! Joins captures from several nodes into one report.
//!
//! A node's snapshot can be large and a fleet has thousands, so no two are held at once by one
//! thread. Each capture is first analysed alone. The watches are then read again, for their part
//! of just the exchanges that left some other node.

mod account;
mod passage;
mod summary;
mod trail;
mod witness;

use std::collections::HashSet;
use std::sync::Arc;

use account::Account;
use anyhow::{Context, Result, ensure};
pub(super) use passage::Sample;
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};
use tracer_model::capture::Recording;
use trail::{Sighting, Trails, splice};
pub(super) use witness::Witness;

use crate::diagnose::{Atlas, Finding, explain_across, explain_duplicate};
use crate::report::{ExchangeReport, Report};

/// How many failed exchanges are followed, over all captures and at the least in each.
const SAMPLE: usize = 8192;
const MIN_SAMPLE: usize = 16;

/// A finding with the capture whose client met it, and the journey that shows it.
struct Met {
    account: usize,
    finding: Finding,
    journey: Option<ExchangeReport>,
}

/// Probes and checks are judged, and watches bear witness. With only watches, those are judged.
pub fn join(captures: &[impl Recording]) -> Result<Report> {
    ensure!(!captures.is_empty(), "there is no capture to join");
    let limit = (SAMPLE / captures.len()).max(MIN_SAMPLE);
    let accounts: Vec<_> = captures
        .par_iter()
        .map(|capture| Ok((capture, Account::read(capture, limit)?)))
        .collect();
    let mut accounts = accounts.into_iter().collect::<Result<Vec<_>>>()?;
    let mut seen = HashSet::new();
    // The files of one watch can share their reading of the node, and differ only in their times.
    accounts.retain(|(_, Account { station, .. })| {
        let from_ns = station.watch.as_ref().map(|watch| watch.from_ns);
        seen.insert((station.capture_id(), from_ns))
    });
    let (captures, mut accounts): (Vec<_>, Vec<_>) = accounts.into_iter().unzip();
    let has_probes = accounts.iter().any(|one| !one.station.question.watch);
    let judged: Vec<_> = (0..accounts.len())
        .filter(|&index| accounts[index].station.question.watch != has_probes)
        .collect();

    let witnesses = hear_witnesses(&captures, &mut accounts, &judged)?;
    let atlas = Atlas::new(accounts.iter().map(|account| &account.station));
    let sighting = |account: usize, passage| Sighting {
        account,
        station: &accounts[account].station,
        passage,
    };
    let witnessed = witnesses.iter().flat_map(|(account, witness)| {
        witness
            .passages
            .iter()
            .map(|passage| sighting(*account, passage))
    });
    let trails = Trails::new(witnessed);
    let starts = judged.iter().flat_map(|&account| {
        accounts[account]
            .passages
            .iter()
            .map(move |passage| sighting(account, passage))
    });
    let trails: Vec<_> = starts.map(|start| trails.from(start, &atlas)).collect();

    let met = meet(&accounts, &judged, &trails, &atlas);
    let healthy = trails
        .iter()
        .filter(|trail| trail[0].passage.finding.is_none());
    let example = healthy.min_by_key(|trail| std::cmp::Reverse(trail.len()));
    let example = example.map(|trail| splice(trail, None));
    Ok(summary::of(&accounts, &judged, met, example, &atlas))
}

fn hear_witnesses(
    captures: &[&impl Recording],
    accounts: &mut [Account],
    judged: &[usize],
) -> Result<Vec<(usize, Witness)>> {
    let passages = judged.iter().flat_map(|&index| &accounts[index].passages);
    let wanted: Arc<HashSet<_>> = Arc::new(
        passages
            .flat_map(|passage| passage.leg.onward_marks())
            .collect(),
    );
    let watches: Vec<_> = (0..accounts.len())
        .filter(|&index| accounts[index].station.watch.is_some() && !wanted.is_empty())
        .collect();
    let read = |&index: &usize| {
        let capture = captures[index];
        let witness = Witness::read(capture, wanted.clone());
        Ok((
            index,
            witness.with_context(|| format!("cannot read {} a second time", capture.name()))?,
        ))
    };
    let witnesses: Vec<_> = watches.par_iter().map(read).collect::<Result<_>>()?;
    for (index, witness) in &witnesses {
        if let Some(watch) = &mut accounts[*index].station.watch {
            watch.has_lost_events |= witness.is_incomplete;
        }
    }
    Ok(witnesses)
}

/// Each judged node's findings, with those that other nodes could complete replaced.
fn meet(
    accounts: &[Account],
    judged: &[usize],
    trails: &[Vec<Sighting>],
    atlas: &Atlas,
) -> Vec<Met> {
    let id = |one: &Sighting| {
        (
            one.account,
            one.passage.leg.started_ns,
            one.passage.leg.client,
        )
    };
    let continued: HashSet<_> = trails
        .iter()
        .flat_map(|trail| trail[1..].iter().map(id))
        .collect();
    let mut left: Vec<Vec<_>> = accounts
        .iter()
        .map(|account| {
            account
                .report
                .findings
                .iter()
                .map(|finding| finding.count)
                .collect()
        })
        .collect();
    let mut met = Vec::new();
    for trail in trails {
        let (first, findings) = (trail[0], &accounts[trail[0].account].report.findings);
        let Some((own, index)) = first.passage.finding.as_ref().and_then(|own| {
            let is_it =
                |known: &Finding| (known.cause, &known.subject) == (own.cause, &own.subject);
            Some((own, findings.iter().position(is_it)?))
        }) else {
            continue;
        };
        left[first.account][index] = left[first.account][index].saturating_sub(1);
        // Its client's node tells the whole story.
        if continued.contains(&id(&first)) {
            continue;
        }
        let stops: Vec<_> = trail.iter().map(Sighting::stop).collect();
        let finding = Finding {
            count: 1,
            ..explain_across(own, &stops, atlas)
        };
        let fault = finding
            .place
            .direction
            .map(|direction| (&*finding.place.node, direction));
        let journey = Some(splice(trail, fault));
        met.push(Met {
            account: first.account,
            finding,
            journey,
        });
    }
    for &account in judged {
        let Account {
            report, station, ..
        } = &accounts[account];
        for (finding, &count) in report.findings.iter().zip(&left[account]) {
            if count > 0 || finding.count == 0 {
                let journey = finding
                    .exchange
                    .and_then(|index| report.exchanges.get(index))
                    .cloned();
                let behind = journey
                    .as_ref()
                    .and_then(|one| explain_duplicate(finding, station, one.backend.ip(), atlas));
                let finding = Finding {
                    count,
                    ..behind.unwrap_or_else(|| finding.clone())
                };
                met.push(Met {
                    account,
                    finding,
                    journey,
                });
            }
        }
    }
    met
}
