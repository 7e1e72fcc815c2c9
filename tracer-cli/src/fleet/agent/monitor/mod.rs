//! Monitor mode: a light watch of DNS and of connections to Services that never ends.

mod directory;
mod incidents;
mod journal;
mod journey;
mod labels;
mod metrics;
mod observer;
mod recall;
mod server;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use metrics::Metrics;
use observer::Monitor;
pub use recall::Recall;
use tracer_model::net::Protocol;
use tracer_model::record::{Destination, Method, Question, Target, Topic};
use tracer_model::text::Text;
use tracer_node::kernel::{Depth, require_root};
use tracer_node::survey::Focus;

use crate::fleet::progress::say;
use crate::live::{News, NodeRun, Settings, watch};

/// As long as a resolver waits.
const TIMEOUT: Duration = Duration::from_secs(5);

pub async fn monitor(listen: SocketAddr, node_name: Option<String>) -> Result<()> {
    require_root()?;
    let metrics = Arc::new(Mutex::new(Metrics::new()?));
    let focus = Focus {
        node_name: node_name.map(Into::into),
        ..Focus::default()
    };
    let settings = Settings {
        depth: Depth::Tracepoints,
        read_only: true,
        ignores_probes: true,
        ..Settings::default()
    };
    server::start(listen, Arc::clone(&metrics))
        .with_context(|| format!("cannot serve metrics on {listen}; try another --metrics-port"))?;
    let run = NodeRun::new(question(Topic::default()), focus)?;
    let (mut session, scope) = run.prepare_watch(&settings, vec![Target::every(Protocol::Tcp)])?;
    let visibility = session.analysis.visibility().clone();
    session
        .analysis
        .observe(Monitor::start(metrics, visibility)?);
    let tell = |news: News| {
        if matches!(news, News::Ready) {
            say(&format!(
                "watching DNS and Services, with metrics on {listen}"
            ));
        }
        true
    };
    watch(&mut session, scope, None, tell).await
}

fn question(topic: Topic) -> Question {
    Question {
        topic,
        method: Method::Watch,
        timeout_ms: TIMEOUT.as_millis() as u64,
        ..Question::default()
    }
}

fn label(service: &Destination) -> String {
    Text::from(service).to_string()
}
