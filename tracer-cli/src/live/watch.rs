//! A watch follows real traffic and sends nothing.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tracer_diagnose::finding::Finding;
use tracer_diagnose::journey::Exchange;
use tracer_diagnose::report::DestinationReport;
use tracer_model::net::Protocol;
use tracer_model::node::Node;
use tracer_model::record::{Record, Scope, Target, Topic};
use tracer_model::text::Text;
use tracer_node::kernel::now_ns;

use super::deep_tracing::DeepTracing;
use super::resurvey::{Resurvey, datapath_ports};
use super::sampling::Sampling;
use super::session::Session;
use crate::interrupt::Interrupt;

pub(super) const TICK: Duration = Duration::from_millis(100);
/// Lets events gather, since waking up for each would cost more than reading it.
const BATCH: Duration = Duration::from_millis(2);

const TABLE_EVERY: Duration = Duration::from_millis(500);

pub enum News<'a> {
    /// It is attached.
    Ready,
    /// A fault has been met for the first time, or has hurt somebody new.
    Met(&'a Finding),
    /// Only a watch of everything has one.
    Table(Vec<DestinationReport>),
}

/// The watch ends early if `tell` returns false for a fault.
pub async fn watch(
    session: &mut Session,
    scope: Scope,
    duration: Option<Duration>,
    mut tell: impl FnMut(News) -> bool,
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
    tell(News::Ready);
    let (has_a_table, mut table_told) = (
        scope.targets.contains(&Target::every(Protocol::Udp)),
        Instant::now(),
    );
    let mut traced_ports = Vec::new();

    let mut end = std::pin::pin!(sleep(duration.unwrap_or(Duration::MAX)));
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut deep_tracing = DeepTracing::new(session.depth);
    let mut sampling = Sampling::new(Instant::now());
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
        let has_other_ports = scope.is_broad() && traced_ports != session.analysis.ports_to_trace();
        if deep_tracing.poll(session).await || has_other_ports {
            traced_ports = session.analysis.ports_to_trace().to_vec();
            trace_rules(session, &scope);
        }
        if has_a_table && table_told.elapsed() >= TABLE_EVERY {
            table_told = Instant::now();
            tell(News::Table(session.analysis.destinations()));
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
            .all(|finding| tell(News::Met(finding)))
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
        .all(|finding| tell(News::Met(finding)));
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

/// For the line that says that a watch has begun.
pub fn what_is_followed(topic: &Topic) -> String {
    match topic {
        Topic::Dns { name: Some(name) } => format!("DNS for {name}"),
        Topic::Traffic { filter: None } => "every connection and UDP exchange".to_owned(),
        Topic::Traffic {
            filter: Some(filter),
        } => format!("traffic with {}", Text::from(filter)),
        topic => Text::from(topic).to_string(),
    }
}

/// How long a watch goes on, for the line that says it has begun.
pub fn until(duration: Option<Duration>) -> String {
    duration.map_or("until Ctrl-C".to_owned(), |time| {
        format!("for {}", humantime::format_duration(time))
    })
}

fn adjust_sampling(session: &mut Session, sampling: &mut Sampling) -> Result<()> {
    let is_full = std::mem::take(&mut session.has_overflowed) || session.analysis.is_crowded();
    let halvings = sampling.adjust(is_full, Instant::now());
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
    ports.extend(
        session
            .analysis
            .ports_to_trace()
            .iter()
            .filter(|_| scope.is_broad()),
    );
    ports.retain(|port| *port != 0);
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
