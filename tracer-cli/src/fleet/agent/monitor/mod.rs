//! Monitor mode: a DNS watch on tracepoints alone that never ends, and that feeds the metrics and
//! the journal.

mod journal;
mod metrics;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
pub use journal::Journal;
use metrics::Metrics;
use tracer_diagnose::analysis::Observer;
use tracer_diagnose::evidence::Case;
use tracer_diagnose::finding::Finding;
use tracer_model::node::Node;
use tracer_model::record::{Method, Question, Record, Scope, Target, Visibility};
use tracer_node::kernel::{Depth, require_root};
use tracer_node::survey::Focus;

use crate::fleet::progress::say;
use crate::live::{NodeRun, Settings, watch};

/// As long as a resolver waits.
const TIMEOUT: Duration = Duration::from_secs(5);

struct Monitor {
    metrics: Metrics,
    journal: Journal,
    visibility: Visibility,
}

pub async fn monitor(listen: SocketAddr, node_name: Option<String>) -> Result<()> {
    require_root()?;
    let metrics = Metrics::new()?;
    let focus = Focus {
        node_name: node_name.map(Into::into),
        ..Focus::default()
    };
    let settings = Settings {
        depth: Depth::Tracepoints,
        read_only: true,
        ..Settings::default()
    };
    server::start(listen, metrics.registry.clone())
        .with_context(|| format!("cannot serve metrics on {listen}; try another --metrics-port"))?;
    let (mut session, scope) =
        NodeRun::new(question(), focus)?.prepare_watch(&settings, Vec::new())?;
    let visibility = session.analysis.visibility().clone();
    session.analysis.observe(Monitor {
        metrics,
        journal: Journal::start()?,
        visibility,
    });
    let on_ready = || say(&format!("watching DNS, with metrics on {listen}"));
    let on_finding = |finding: &Finding| {
        say(&format!("{}: {}", finding.cause, finding.summary));
        true
    };
    watch(&mut session, scope, None, on_ready, on_finding).await
}

fn question() -> Question {
    Question {
        method: Method::Watch,
        timeout_ms: TIMEOUT.as_millis() as u64,
        ..Question::default()
    }
}

fn scope() -> Scope {
    Scope {
        targets: Target::ANY_DNS.to_vec(),
        ..Scope::default()
    }
}

impl Observer for Monitor {
    fn judged(&mut self, case: &Case, finding: Option<&Finding>, nodes: [&Arc<Node>; 2]) {
        let cause = finding.map(|finding| finding.cause);
        self.metrics.count(case, cause);
        if let Some(cause) = cause {
            let records = || excerpt(case, nodes, &self.visibility);
            self.journal.offer(cause, records);
        }
    }

    fn lost(&mut self, events: u64) {
        self.metrics.lost_events.inc_by(events);
    }
}

/// A capture of one exchange. With no clock records it claims to have watched at no time, so a
/// join never takes what it leaves out for loss.
fn excerpt(case: &Case, nodes: [&Arc<Node>; 2], visibility: &Visibility) -> Vec<Record> {
    let packets = case.exchange.packets.iter();
    let mut events: Vec<_> = packets.flat_map(|one| one.events()).cloned().collect();
    events.sort_by_key(|event| event.time_ns);
    let time_ns = case.exchange.last_event_ns() + TIMEOUT.as_nanos() as u64;

    let mut records = vec![
        Record::Question(question()),
        Record::Visibility(visibility.clone()),
    ];
    records.extend(nodes.map(|node| Record::Node(Arc::clone(node))));
    records.push(Record::Scope(scope()));
    records.extend(events.into_iter().map(Record::Event));
    records.push(Record::End { time_ns });
    records
}
