//! Turns rule tracing and function probes on for a while, when a light watch meets a drop that it
//! cannot pin on a rule. They cost every packet on the node, so they rest in between.

use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;
use tracer_model::record::RuleTrace;
use tracer_node::kernel::Depth;

use super::session::Session;

const SPELL: Duration = Duration::from_secs(10);
const REST: Duration = Duration::from_secs(50);

pub enum DeepTracing {
    /// The watch is deep throughout.
    Needless,
    Resting {
        until: Instant,
    },
    /// Attaching and detaching take long enough for the ring to fill, so they get a thread.
    Attaching(JoinHandle<(bool, RuleTrace)>),
    Deep {
        until: Instant,
    },
}

impl DeepTracing {
    pub fn new(depth: Depth) -> Self {
        match depth {
            Depth::Full => Self::Needless,
            Depth::Tracepoints => Self::Resting {
                until: Instant::now(),
            },
        }
    }

    /// Returns whether rule tracing has just been switched on.
    pub async fn poll(&mut self, session: &mut Session) -> bool {
        let (now, Some(tracer)) = (Instant::now(), &session.tracer) else {
            return false;
        };
        let set_depth = |depth| {
            let programs = tracer.programs.clone();
            spawn_blocking(move || programs.set_depth(depth))
        };
        match self {
            Self::Resting { until } if now >= *until && session.analysis.wants_depth() => {
                *self = Self::Attaching(set_depth(Depth::Full));
            }
            Self::Attaching(task) if task.is_finished() => {
                let (function_probes, offered) = task.await.unwrap_or_default();
                session.go_deep(function_probes, offered);
                *self = Self::Deep { until: now + SPELL };
                return true;
            }
            Self::Deep { until } if now >= *until => {
                set_depth(Depth::Tracepoints);
                session.stop_tracing_rules();
                *self = Self::Resting { until: now + REST };
            }
            _ => {}
        }
        false
    }
}
