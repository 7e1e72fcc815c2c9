//! `--watch`: follows real traffic and sends nothing.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tracer_diagnose::finding::Finding;
use tracer_diagnose::journey::Exchange;
use tracer_model::node::Node;
use tracer_model::record::{Record, Scope, Target};
use tracer_node::kernel::now_ns;

use super::deep_tracing::DeepTracing;
use super::resurvey::{Resurvey, datapath_ports};
use super::sampling::Sampling;
use super::session::Session;
use crate::interrupt::Interrupt;

pub(super) const TICK: Duration = Duration::from_millis(100);
/// Lets events gather, since waking up for each would cost more than reading it.
const BATCH: Duration = Duration::from_millis(2);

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
    let targets = with_backends(&scope, &session.survey.node);
    session.follow(Scope {
        targets,
        ..scope.clone()
    })?;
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
        if let Some(survey) = resurvey.poll(session, &scope).await {
            session.adopt(survey)?;
            let targets = with_backends(&scope, &session.survey.node);
            if targets != session.scope.targets {
                session.follow(Scope {
                    targets,
                    ..session.scope.clone()
                })?;
            }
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
    let node = &session.survey.node;
    let is_in_question = |one: &Exchange| {
        !one.fate(node).outcome.is_success() || one.flow_in_question(node).is_some()
    };
    if session.analysis.open_exchanges().any(is_in_question) {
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

/// Under a socket load balancer no packet has the Service's address, so its backends are watched.
fn with_backends(scope: &Scope, node: &Node) -> Vec<Target> {
    let mut targets = scope.targets.clone();
    for (protocol, address) in datapath_ports(scope, node) {
        for backend in node.endpoints(protocol, address) {
            let target = Target {
                protocol,
                address: Some(backend.ip()),
                port: backend.port(),
            };
            if !scope.has_target(protocol, *backend) && !targets.contains(&target) {
                targets.push(target);
            }
        }
    }
    targets
}

fn trace_rules(session: &mut Session, scope: &Scope) {
    let node = &session.survey.node;
    let mut ports: Vec<_> = scope.targets.iter().map(|target| target.port).collect();
    for service in node
        .services()
        .ports
        .iter()
        .filter(|port| scope.names(port.protocol, port.address))
    {
        ports.extend(service.endpoints.iter().map(|endpoint| endpoint.port()));
    }
    ports.retain(|port| *port != Target::EVERY_HANDSHAKE.port);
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
