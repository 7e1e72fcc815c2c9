//! `--watch`: follows real traffic and sends nothing.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tracer_diagnose::finding::Finding;
use tracer_model::record::{Record, Scope};
use tracer_model::text::{Quote, text};
use tracer_node::kernel::now_ns;
use tracer_node::platform::Connection;
use tracer_node::platform::abi::{NETLINK_ROUTE, RTNLGRP_LINK};
use tracer_node::survey::Survey;

use super::deep_tracing::DeepTracing;
use super::sampling::Sampling;
use super::session::Session;
use crate::interrupt::Interrupt;

const TICK: Duration = Duration::from_millis(100);
/// Lets events gather, since waking up for each would cost more than reading it.
const BATCH: Duration = Duration::from_millis(2);
const MIN_SURVEY_GAP: Duration = Duration::from_secs(1);
/// Reading the node again may take at most this share of the time.
const SURVEY_SHARE: u32 = 10;

/// Calls `on_ready` once attached, and `on_finding` when a fault is first met. The watch ends
/// early if that returns false.
pub async fn watch(
    session: &mut Session,
    scope: Scope,
    duration: Option<Duration>,
    on_ready: impl FnOnce(),
    mut on_finding: impl FnMut(&Finding) -> bool,
) -> Result<()> {
    let interrupt = Interrupt::on_signals()?;
    let mut resurvey = Resurvey::new().context("cannot listen for new pods")?;
    trace_rules(session, &scope);
    session.follow(scope.clone())?;
    // The first and the last clock record bound the time in which nothing went unseen.
    session.record(Record::Clock { time_ns: now_ns() });
    on_ready();

    let mut end = std::pin::pin!(sleep(duration.unwrap_or(Duration::MAX)));
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut deep_tracing = DeepTracing::new(session.depth);
    let mut sampling = Sampling::new(std::time::Instant::now());
    let mut is_behind = false;
    loop {
        let events = async {
            if let Some(tracer) = session.tracer.as_ref().filter(|_| !is_behind) {
                tracer.readable().await;
                sleep(BATCH).await;
            }
            tokio::task::yield_now().await;
        };
        let is_tick = tokio::select! {
            biased;
            () = interrupt.wait() => break,
            () = &mut end => break,
            _ = ticks.tick() => true,
            () = events => false,
        };
        let time_ns = now_ns();
        is_behind = !session.drain();
        if !is_tick {
            continue;
        }
        if let Some(survey) = resurvey.poll(session).await {
            session.adopt(survey)?;
            trace_rules(session, &scope);
        }
        if deep_tracing.poll(session).await {
            trace_rules(session, &scope);
        }
        adjust_sampling(session, &mut sampling)?;
        let time_ns = if is_behind {
            session.latest_event_ns
        } else {
            time_ns
        };
        if !session
            .record(Record::Clock { time_ns })
            .iter()
            .all(&mut on_finding)
        {
            break;
        }
    }
    let time_ns = now_ns();
    // Under a flood the ring never empties, but it does get past this moment.
    while !session.drain() && session.latest_event_ns < time_ns {}
    session
        .record(Record::Clock { time_ns })
        .iter()
        .all(&mut on_finding);
    // What ended in the last moments is judged now, and deserves a fresh look at the node too.
    if session
        .analysis
        .open_exchanges()
        .any(|exchange| !exchange.fate(&session.survey.node).outcome.is_success())
    {
        session.survey_again()?;
        session.drain();
    }
    Ok(())
}

/// How long a watch goes on, for the line that says it has begun.
pub fn until(duration: Option<Duration>) -> String {
    duration.map_or("until Ctrl-C".to_owned(), |time| {
        format!("for {}", humantime::format_duration(time))
    })
}

fn adjust_sampling(session: &mut Session, sampling: &mut Sampling) -> Result<()> {
    let is_full = std::mem::take(&mut session.has_overflowed) || session.analysis.is_crowded();
    let halvings = sampling.adjust(is_full, std::time::Instant::now());
    if let Some((halvings, tracer)) = halvings.zip(session.tracer.as_mut()) {
        tracer.set_sampling(halvings)?;
        session.record(Record::Sampling {
            one_in: 1 << halvings,
            time_ns: now_ns(),
        });
    }
    Ok(())
}

fn trace_rules(session: &mut Session, scope: &Scope) {
    let node = &session.survey.node;
    let mut ports: Vec<_> = scope.targets.iter().map(|target| target.port).collect();
    for service in node
        .services()
        .ports
        .iter()
        .filter(|port| scope.has_target(port.protocol, port.address))
    {
        ports.extend(service.endpoints.iter().map(|endpoint| endpoint.port()));
    }
    ports.sort_unstable();
    ports.dedup();
    session.rules.cover(
        &session.survey,
        node.namespaces().map(|namespace| namespace.id),
        &ports,
        &[],
    );
    session.record_visibility();
}

/// Reads the node again in the background, after a failure or when pods come and go.
struct Resurvey {
    link_changes: Connection,
    is_wanted: bool,
    has_failed: bool,
    allowed_from: Instant,
    running: Option<(Instant, JoinHandle<Result<Survey>>)>,
}

impl Resurvey {
    fn new() -> std::io::Result<Self> {
        let link_changes = Connection::open(NETLINK_ROUTE)?;
        link_changes.socket().add_membership(RTNLGRP_LINK)?;
        Ok(Self {
            link_changes,
            is_wanted: false,
            has_failed: false,
            allowed_from: Instant::now(),
            running: None,
        })
    }

    async fn poll(&mut self, session: &mut Session) -> Option<Survey> {
        let mut have_links_changed = false;
        while let change = self.link_changes.receive(libc::MSG_DONTWAIT)
            && change.map_or_else(
                |error| error.raw_os_error() == Some(libc::ENOBUFS),
                |_| true,
            )
        {
            have_links_changed = true;
        }
        if have_links_changed && !self.is_wanted {
            // A new pod's link comes before its address and its process.
            self.allowed_from = self.allowed_from.max(Instant::now() + MIN_SURVEY_GAP / 2);
        }
        self.is_wanted |= have_links_changed;
        if let Some((started, task)) = self.running.take_if(|(_, task)| task.is_finished()) {
            self.allowed_from = Instant::now()
                + MIN_SURVEY_GAP.max(started.elapsed().saturating_sub(TICK) * SURVEY_SHARE);
            let outcome = task.await.ok()?;
            if let Err(error) = &outcome
                && !std::mem::replace(&mut self.has_failed, true)
            {
                session.note(text!(
                    "Pods that came during the watch may be left out: {}.",
                    Quote::of(error)
                ));
            }
            return outcome.ok();
        }
        if self.running.is_none()
            && (self.is_wanted || session.analysis.wants_survey())
            && Instant::now() >= self.allowed_from
        {
            let focus = session.focus.clone();
            (self.is_wanted, self.running) = (
                false,
                Some((Instant::now(), spawn_blocking(move || Survey::take(&focus)))),
            );
        }
        None
    }
}
