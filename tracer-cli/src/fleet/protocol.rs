//! What client and agent say to each other over one exec stream.
//!
//! The agent greets, and the client answers with an [`Order`], then with a [`Control`] every few
//! seconds. The agent sends [`Message`]s. All but the greeting are JSON, one a line. Only equal
//! versions talk, so anything here may change but [`COMMAND`] and [`GREETING`].

use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tracer_model::record::{Question, Target};
use tracer_model::text::HostName;

use super::agent::Recall;
use super::bulletin::Bulletin;
use crate::live::checking::{Allowance, Errand, Inspect, Inspection, Outcome};

pub const COMMAND: [&str; 3] = ["nettrace", "agent", "serve"];
/// The agent's first line, up to its version.
pub const GREETING: &str = "nettrace agent ";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The longest is that of a node with every one of its Services wrong.
pub const MAX_LINE_LEN: u64 = 32 << 20;

pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// A laptop that sleeps closes no stream, so an agent also ends after this much silence.
pub const LEASE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Order {
    /// As the API has it, which need not be the host name.
    pub node: HostName,
    pub pod_ranges: Vec<IpNet>,
    /// A watch goes on until [`Control::Stop`].
    pub question: Question,
    /// Of the question's URL, which is recorded without it.
    pub query_string: Option<String>,
    pub tracing: Tracing,
    /// The most probes that this node may send.
    pub max_probes: usize,
    /// For a watch to follow besides the question's own addresses.
    pub backends: Vec<Target>,
    pub task: Task,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Task {
    /// Answer the question, with a capture.
    #[default]
    Answer,
    /// Reply with [`Message::Inspected`].
    Inspect(Inspect),
    /// Reply with [`Message::Tried`]. [`Control::Stop`] cuts it short.
    Sweep(Vec<Errand>, Allowance),
    /// Reply with that and a capture.
    Retrace(Vec<Errand>),
    /// Reply with [`Message::MonitoringSince`], and a capture for each incident.
    Recall(Recall),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracing {
    /// Tracepoints alone, until a drop needs more.
    pub is_light: bool,
    pub read_only: bool,
    /// The globs of `--functions`.
    pub functions: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Control {
    StillHere,
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// A capture begins.
    Capture,
    /// This many bytes of the gzipped capture follow the line.
    Data(u64),
    /// The watch is attached.
    Armed,
    Bulletin(Bulletin),
    MonitoringSince(SystemTime),
    Inspected(Box<Inspection>),
    /// This many more of a sweep's probes have ended.
    Probed(usize),
    Tried(Vec<Outcome>),
    Done,
    Failed(String),
}

pub fn line(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}
