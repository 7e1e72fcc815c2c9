//! What client and agent say to each other over one exec stream.
//!
//! The agent greets, and the client answers with an [`Order`], then with a [`Cue`] every few
//! seconds. The agent sends [`Message`]s. All but the greeting are JSON, one a line. Only equal
//! versions talk, so anything here may change but [`COMMAND`] and [`GREETING`].

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tracer_model::net::Protocol;
use tracer_model::record::Target;

use crate::live::Effort;

pub const COMMAND: [&str; 3] = ["nettrace", "agent", "serve"];
/// The agent's first line, up to its version.
pub const GREETING: &str = "nettrace agent ";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// A laptop that sleeps closes no stream, so an agent also ends after this much silence.
pub const LEASE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    /// As the API has it, which need not be the host name.
    pub node: String,
    pub pod_ranges: Vec<IpNet>,
    pub fleet_run: Option<String>,
    pub task: Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    Doctor,
    Probe {
        topic: Topic,
        origin: Origin,
        tracing: Tracing,
        effort: Effort,
        /// The most probes that this node may send.
        allowance: usize,
    },
    /// Until [`Cue::Stop`].
    Watch {
        topic: Topic,
        origin: Origin,
        tracing: Tracing,
        /// To follow besides the topic's own addresses.
        backends: Vec<Target>,
    },
    /// The failed journeys that the monitor has kept.
    Recall,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Topic {
    Dns {
        name: Option<String>,
    },
    Service {
        label: String,
        ports: Vec<(Protocol, SocketAddr)>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    /// `namespace/name`
    Pod(String),
    Host,
    Anywhere,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tracing {
    pub deep: bool,
    pub read_only: bool,
    /// How long a request may go unanswered.
    pub timeout: Duration,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Cue {
    StillHere,
    Stop,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// A capture begins. One from the monitor says when its failure was.
    Capture {
        failed_at: Option<SystemTime>,
    },
    /// This many bytes of the gzipped capture follow the line.
    Data(u64),
    /// The watch is attached.
    Armed,
    MonitoringSince(SystemTime),
    Done,
    Failed(String),
}

pub fn line(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}
