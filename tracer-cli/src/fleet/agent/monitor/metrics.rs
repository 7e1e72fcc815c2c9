//! The monitor's Prometheus metrics. Each label's values are bounded, and none comes from a packet
//! alone. One request changes all of its series at once, under the lock that a scrape takes.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
};
use tracer_diagnose::causes;
use tracer_diagnose::finding::Cause;
use tracer_model::record::{Incident, IncidentState};

use super::labels::Labels;

/// Whether the request was made on this node, or came from another. One that crosses nodes is seen
/// on both.
const SIDES: [&str; 2] = ["client", "server"];
/// In seconds: from a cache on the same node to a resolver's time-out.
const BUCKETS: [f64; 12] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 1.0, 5.0,
];
const MAX_SERVICES: usize = 256;
const MAX_REPLICAS: usize = 32;

pub struct Metrics {
    pub registry: Registry,
    pub lost_events: IntCounter,
    latency: HistogramVec,
    queries: IntCounterVec,
    unanswered: IntCounterVec,
    errors: IntCounterVec,
    connections: IntCounterVec,
    failed_connections: IntCounterVec,
    failures: IntCounterVec,
    failing: IntGaugeVec,
    services: Labels,
    replicas: Labels,
}

pub struct Observation {
    pub is_from_elsewhere: bool,
    /// Empty for a DNS server that is no Service's.
    pub service: String,
    pub kind: Kind,
    pub cause: Option<&'static Cause>,
}

pub enum Kind {
    Connection,
    /// It was counted as it opened, and has failed since.
    OpenConnection,
    Query {
        replica: String,
        answered_in: Option<Duration>,
    },
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counters = |name, help, labels: [&str; 2]| {
            registered(
                &registry,
                IntCounterVec::new(Opts::new(name, help), &labels),
            )
        };
        let (of_queries, of_connections, of_faults) = (
            ["side", "replica"],
            ["side", "service"],
            ["cause", "service"],
        );
        let latency = HistogramOpts::new(
            "nettrace_dns_latency_seconds",
            "Time from a DNS query's first sighting on this node to its answer's last.",
        );
        let lost_events = IntCounter::new(
            "nettrace_lost_events_total",
            "Events that the kernel could not hand over. Requests in doubt are not counted.",
        );
        let failing = Opts::new(
            "nettrace_incidents_failing",
            "Incidents that are failing now.",
        );
        let metrics = Self {
            latency: registered(
                &registry,
                HistogramVec::new(latency.buckets(BUCKETS.to_vec()), &of_queries),
            )?,
            lost_events: registered(&registry, lost_events)?,
            queries: counters(
                "nettrace_dns_queries_total",
                "DNS queries seen.",
                of_queries,
            )?,
            unanswered: counters(
                "nettrace_dns_unanswered_total",
                "DNS queries that got no usable reply.",
                of_queries,
            )?,
            errors: counters(
                "nettrace_dns_errors_total",
                "DNS queries whose answer was itself a failure.",
                of_queries,
            )?,
            connections: counters(
                "nettrace_connections_total",
                "Attempts to connect to a Service.",
                of_connections,
            )?,
            failed_connections: counters(
                "nettrace_connections_failed_total",
                "Those that failed.",
                of_connections,
            )?,
            failures: counters(
                "nettrace_failures_total",
                "Failed queries and connections, open ones too, by diagnosed cause.",
                of_faults,
            )?,
            failing: registered(&registry, IntGaugeVec::new(failing, &of_faults))?,
            services: Labels::with_room_for(MAX_SERVICES),
            replicas: Labels::with_room_for(MAX_REPLICAS),
            registry,
        };
        for side in SIDES {
            metrics.latency.with_label_values(&[side, ""]);
            for counters in metrics
                .of_queries()
                .into_iter()
                .chain(metrics.of_connections())
            {
                counters.with_label_values(&[side, ""]);
            }
        }
        for cause in causes::ALL {
            metrics.failures.with_label_values(&[cause.id, ""]);
        }
        Ok(metrics)
    }

    /// A series that appeared with its first failure would hide that failure from `increase`, so
    /// those of failures start at zero with the first request.
    pub fn count(&mut self, seen: Observation, now_ms: u64) {
        let (side, service) = (
            SIDES[usize::from(seen.is_from_elsewhere)],
            self.services.admit(seen.service, now_ms),
        );
        let has_failed = seen.cause.is_some();
        if let Some(cause) = seen.cause {
            self.failures.with_label_values(&[cause.id, &service]).inc();
        }
        if matches!(seen.kind, Kind::OpenConnection) {
            return;
        }
        let Kind::Query {
            replica,
            answered_in,
        } = seen.kind
        else {
            for (counters, is_one) in self.of_connections().into_iter().zip([true, has_failed]) {
                counters
                    .with_label_values(&[side, &service])
                    .inc_by(is_one.into());
            }
            return;
        };
        let labels = [side, &self.replicas.admit(replica, now_ms)];
        let is_answered = answered_in.is_some();
        for (counters, is_one) in
            self.of_queries()
                .into_iter()
                .zip([true, !is_answered, is_answered && has_failed])
        {
            counters.with_label_values(&labels).inc_by(is_one.into());
        }
        let latency = self.latency.with_label_values(&labels);
        answered_in.inspect(|took| latency.observe(took.as_secs_f64()));
    }

    /// An incident that breaks several Services counts once, with no Service.
    pub fn show<'a>(&mut self, incidents: impl Iterator<Item = &'a Incident>, now_ms: u64) {
        self.failing.reset();
        for incident in incidents.filter(|it| it.state == IncidentState::Failing) {
            let service = match &incident.destinations[..] {
                [only] if only.service.is_some() || !incident.is_of_dns => {
                    self.services.admit(super::label(only), now_ms)
                }
                _ => String::new(),
            };
            self.failing
                .with_label_values(&[&*incident.cause, &service])
                .inc();
        }
        let (services, replicas) = (self.services.retire(now_ms), self.replicas.retire(now_ms));
        self.forget(&services, &replicas);
    }

    /// Most of these series never existed, which is no error here.
    fn forget(&self, services: &[String], replicas: &[String]) {
        for side in SIDES {
            for replica in replicas {
                let _ = self.latency.remove_label_values(&[side, replica]);
                let _ = self
                    .of_queries()
                    .map(|it| it.remove_label_values(&[side, replica]));
            }
            for service in services {
                let _ = self
                    .of_connections()
                    .map(|it| it.remove_label_values(&[side, service]));
            }
        }
        for (cause, service) in causes::ALL
            .iter()
            .flat_map(|cause| services.iter().map(move |it| (cause, it)))
        {
            let _ = self.failures.remove_label_values(&[cause.id, service]);
        }
    }

    fn of_queries(&self) -> [&IntCounterVec; 3] {
        [&self.queries, &self.unanswered, &self.errors]
    }

    fn of_connections(&self) -> [&IntCounterVec; 2] {
        [&self.connections, &self.failed_connections]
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of its series, and their sum.
    fn total(metrics: &Metrics, name: &str) -> (usize, u64) {
        let families = metrics.registry.gather();
        let series = families
            .iter()
            .find(|it| it.name() == name)
            .unwrap()
            .get_metric();
        let values = series
            .iter()
            .map(|it| it.get_counter().get_value() as u64 + it.get_histogram().get_sample_count());
        (series.len(), values.sum())
    }

    #[test]
    fn the_series_are_bounded_and_agree() {
        let mut metrics = Metrics::new().unwrap();
        for number in 0..3000u32 {
            let cause = (number % 5 == 0).then_some(causes::ALL[0]);
            let answered_in = (number % 10 != 0).then_some(Duration::from_millis(1));
            for kind in [
                Kind::Connection,
                Kind::Query {
                    replica: format!("replica-{number}"),
                    answered_in,
                },
            ] {
                metrics.count(
                    Observation {
                        is_from_elsewhere: false,
                        service: format!("shop/{number}"),
                        kind,
                        cause,
                    },
                    0,
                );
            }
        }
        let sum = |name: &str| total(&metrics, &format!("nettrace_{name}")).1;
        assert_eq!(
            sum("dns_queries_total"),
            sum("dns_unanswered_total") + sum("dns_latency_seconds")
        );
        assert_eq!(
            [
                "dns_unanswered_total",
                "dns_errors_total",
                "connections_failed_total",
                "failures_total"
            ]
            .map(sum),
            [300, 300, 600, 1200]
        );
        assert_eq!(
            total(&metrics, "nettrace_connections_total"),
            (MAX_SERVICES + 1 + SIDES.len(), 3000)
        );
        assert_eq!(
            total(&metrics, "nettrace_dns_queries_total"),
            (MAX_REPLICAS + 1 + SIDES.len(), 3000)
        );

        metrics.show([].iter(), 24 * 3_600_000);
        assert_eq!(
            total(&metrics, "nettrace_connections_total").0,
            1 + SIDES.len()
        );
    }
}
