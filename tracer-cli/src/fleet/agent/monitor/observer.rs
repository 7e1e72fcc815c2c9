//! Takes each judged request to the metrics and the incidents, and those to the journal and the log.

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use tracer_diagnose::analysis::Observer;
use tracer_diagnose::causes::no_endpoints;
use tracer_diagnose::evidence::Case;
use tracer_diagnose::finding::Finding;
use tracer_diagnose::journey::{Exchange, Outcome};
use tracer_diagnose::report::IncidentReport;
use tracer_model::net::{Direction, Protocol};
use tracer_model::node::Node;
use tracer_model::record::{Destination, Incident, IncidentState, Visibility};
use tracer_model::text::RuleText;
use tracer_report::json_line;

use super::directory::Directory;
use super::incidents::{Attempt, Incidents, Tracked};
use super::journal::{Journal, List};
use super::metrics::{Kind, Metrics, Observation};
use super::{journey, label};

const REVIEW_EVERY_MS: u64 = 500;

pub struct Monitor {
    metrics: Arc<Mutex<Metrics>>,
    journal: Journal,
    incidents: Incidents,
    directory: Directory,
    visibility: Visibility,
    started_ms: u64,
    reviewed_ms: u64,
    is_unsaved: bool,
}

impl Monitor {
    pub fn start(metrics: Arc<Mutex<Metrics>>, visibility: Visibility) -> Result<Self> {
        let list = List {
            started_unix_ms: now_ms(),
            ..Journal::list().unwrap_or_default()
        };
        Ok(Self {
            metrics,
            journal: Journal::start(&list)?,
            incidents: Incidents::resume(list.incidents, list.forgotten_until_ms),
            directory: Directory::default(),
            visibility,
            started_ms: list.started_unix_ms,
            reviewed_ms: 0,
            is_unsaved: false,
        })
    }

    fn metrics(&self) -> MutexGuard<'_, Metrics> {
        self.metrics.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn attempt(&self, exchange: &Exchange, node: &Node) -> Attempt {
        let service = self.directory.service_of(exchange, node);
        let since_the_reading_ms =
            (exchange.started_ns / 1_000_000) as i64 - (node.taken_ns / 1_000_000) as i64;
        Attempt {
            destination: service.cloned().unwrap_or(Destination {
                service: None,
                address: exchange.server.ip(),
            }),
            is_of_dns: exchange.is_dns(),
            is_to_a_service: service.is_some(),
            protocol: exchange.protocol,
            client: exchange.client.ip(),
            server: exchange.server,
            backend: exchange.backend(),
            started_unix_ms: node
                .taken_unix_ms
                .saturating_add_signed(since_the_reading_ms),
        }
    }

    fn kind(&self, case: &Case, attempt: &Attempt) -> Kind {
        if case.exchange.is_midstream {
            return Kind::OpenConnection;
        }
        if attempt.protocol == Protocol::Tcp {
            return Kind::Connection;
        }
        let exchange = case.exchange;
        let answer = exchange
            .going(Direction::Reply)
            .find(|reply| reply.content().dns().is_some());
        let arrival = answer.and_then(|answer| exchange.arrival(answer, case.node));
        let ended_ns = arrival.map_or(exchange.last_event_ns(), |it| it.time_ns);
        let is_a_replica = self
            .directory
            .has_endpoint(attempt.protocol, attempt.backend);
        Kind::Query {
            replica: if is_a_replica {
                attempt.backend.ip().to_string()
            } else {
                String::new()
            },
            answered_in: (case.fate.outcome == Outcome::Answered)
                .then(|| Duration::from_nanos(ended_ns.saturating_sub(exchange.started_ns))),
        }
    }
}

impl Observer for Monitor {
    fn surveyed(&mut self, node: &Node) {
        self.directory.learn(node);
    }

    fn cares_about(&self, exchange: &Exchange, node: &Node) -> bool {
        exchange.is_dns() || self.directory.service_of(exchange, node).is_some()
    }

    fn judged(&mut self, case: &Case, finding: Option<&Finding>, nodes: [&Arc<Node>; 2]) {
        let (attempt, now_ms) = (self.attempt(case.exchange, case.node), now_ms());
        let seen = Observation {
            is_from_elsewhere: case.exchange.origin.is_none(),
            service: if attempt.is_to_a_service {
                label(&attempt.destination)
            } else {
                String::new()
            },
            kind: self.kind(case, &attempt),
            cause: finding.map(|finding| finding.cause),
        };
        if finding.is_none()
            && matches!(
                seen.kind,
                Kind::Query {
                    answered_in: None,
                    ..
                }
            )
        {
            return;
        }
        self.metrics().count(seen, now_ms);
        let Some(finding) = finding else {
            return self.incidents.worked(&attempt);
        };
        self.is_unsaved = true;
        if let Some(incident) = self.incidents.failed(attempt.clone(), finding, now_ms) {
            self.journal.offer_journey(
                &incident.id,
                journey::records(case, &attempt, nodes, &self.visibility),
            );
        }
    }

    fn lost(&mut self, events: u64) {
        self.metrics().lost_events.inc_by(events);
    }

    fn tick(&mut self, node: &Node) {
        let now_ms = now_ms();
        if now_ms.abs_diff(self.reviewed_ms) < REVIEW_EVERY_MS {
            return;
        }
        self.reviewed_ms = now_ms;
        let news = self
            .incidents
            .review(now_ms, |tracked| is_mended(tracked, node, &self.directory));
        news.iter().for_each(log);
        self.metrics().show(self.incidents.all(), now_ms);
        if self.is_unsaved || !news.is_empty() {
            self.is_unsaved = !self.journal.offer_list(List {
                started_unix_ms: self.started_ms,
                forgotten_until_ms: self.incidents.forgotten_until_ms,
                incidents: self.incidents.all().cloned().collect(),
            });
        }
    }
}

/// The log outlives the pod, so it gets the last counts.
impl Drop for Monitor {
    fn drop(&mut self) {
        self.incidents
            .all()
            .filter(|it| it.state == IncidentState::Failing)
            .for_each(log);
    }
}

/// Whether the node shows that the latest failure could not happen again.
fn is_mended(
    Tracked {
        incident,
        witness,
        rule,
        ..
    }: &Tracked,
    node: &Node,
    directory: &Directory,
) -> bool {
    let Some(Attempt {
        protocol,
        server,
        backend,
        is_to_a_service,
        ..
    }) = *witness
    else {
        return false;
    };
    let is_gone = |rule: &RuleText| {
        let mut entries = node.namespaces().flat_map(|here| here.rules.entries());
        !node.host.rules_incomplete && !entries.any(|entry| entry.text == *rule)
    };
    let endpoints = node.endpoints(protocol, server);
    let has_other_pods = !endpoints.is_empty()
        && (&*incident.cause == no_endpoints::CAUSE.id
            || (backend != server && !endpoints.contains(&backend)));
    rule.as_ref().is_some_and(is_gone)
        || (incident.destinations.len() == 1
            && (has_other_pods || (is_to_a_service && !directory.has(protocol, server))))
}

fn log(incident: &Incident) {
    if let Ok(line) = json_line(&IncidentReport::of(incident)) {
        let _ = std::io::stdout().write_all(line.as_bytes());
    }
}

fn now_ms() -> u64 {
    UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_millis() as u64)
}
