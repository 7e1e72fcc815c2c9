//! The monitor's Prometheus metrics. No label comes from a packet, so the series are fixed.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry};
use tracer_diagnose::causes;
use tracer_diagnose::evidence::Case;
use tracer_diagnose::finding::Cause;
use tracer_diagnose::journey::Outcome;
use tracer_model::net::Direction;

/// Whether the query was made on this node, or came from another. One that crosses nodes is seen
/// on both.
const SIDES: [&str; 2] = ["client", "server"];
/// In seconds: from a cache on the same node to a resolver's time-out.
const BUCKETS: [f64; 12] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 1.0, 5.0,
];

pub struct Metrics {
    pub registry: Registry,
    pub lost_events: IntCounter,
    latency: HistogramVec,
    queries: IntCounterVec,
    unanswered: IntCounterVec,
    failures: IntCounterVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counters = |name, help, label| {
            registered(
                &registry,
                IntCounterVec::new(Opts::new(name, help), &[label]),
            )
        };
        let latency = HistogramOpts::new(
            "nettrace_dns_latency_seconds",
            "Time from a DNS query's first sighting on this node to its answer's last.",
        );
        let latency = HistogramVec::new(latency.buckets(BUCKETS.to_vec()), &["side"]);
        let lost_events = IntCounter::new(
            "nettrace_lost_events_total",
            "Events that the kernel could not hand over. Queries in doubt are not counted.",
        );
        let metrics = Self {
            latency: registered(&registry, latency)?,
            lost_events: registered(&registry, lost_events)?,
            queries: counters("nettrace_dns_queries_total", "DNS queries seen.", "side")?,
            unanswered: counters(
                "nettrace_dns_unanswered_total",
                "DNS queries that got no usable reply.",
                "side",
            )?,
            failures: counters(
                "nettrace_failures_total",
                "Failed DNS exchanges, by diagnosed cause.",
                "cause",
            )?,
            registry,
        };
        // A series that appears with its first failure would hide that failure from `increase`.
        for side in SIDES {
            metrics.latency.with_label_values(&[side]);
            metrics.queries.with_label_values(&[side]);
            metrics.unanswered.with_label_values(&[side]);
        }
        for cause in causes::ALL {
            metrics.failures.with_label_values(&[cause.id]);
        }
        Ok(metrics)
    }

    pub fn count(&self, case: &Case, cause: Option<&Cause>) {
        if let Some(cause) = cause {
            self.failures.with_label_values(&[cause.id]).inc();
        }
        let exchange = case.exchange;
        if exchange.is_midstream {
            return;
        }
        let side = [SIDES[usize::from(exchange.origin.is_none())]];
        self.queries.with_label_values(&side).inc();
        if case.fate.outcome != Outcome::Answered {
            return self.unanswered.with_label_values(&side).inc();
        }
        let mut replies = exchange.going(Direction::Reply);
        let answer = replies.find(|reply| reply.content().dns().is_some());
        if let Some(arrival) = answer.and_then(|answer| exchange.arrival(answer, case.node)) {
            let took = Duration::from_nanos(arrival.time_ns.saturating_sub(exchange.started_ns));
            let latency = self.latency.with_label_values(&side);
            latency.observe(took.as_secs_f64());
        }
    }
}

fn registered<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
