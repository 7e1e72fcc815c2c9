//! What a run saw, as a sequence of records. A live run and a replay analyse the same sequence.

mod cluster;
mod dialogue;
mod dns;
mod drop_note;
mod event;
mod filter;
mod headers;
mod incident;
mod look_up;
mod note;
mod probe;
mod question;
mod scope;
mod socket_news;

use std::sync::Arc;

pub use cluster::{
    AbsentNode, Aim, ClosedPort, ClusterFacts, Comparison, Difference, EmptyService, Endpoint,
    IntendedPort, Labels, Lag, LocalPolicy, NodeBehind, Omission, Peer, PolicyRuling, Side, Spared,
    Sweep, SweptService, Trial, TrialResult, Vacancy, Workload,
};
pub use dialogue::{Certificate, Dialogue, Ending, Page, Stage};
pub use dns::{DnsSummary, response_code_name};
pub use drop_note::DropNote;
pub use event::{Event, Loss, LossKind, Point, RuleStep, Tracking};
pub use filter::{Filter, Parties, Party};
pub use headers::{Content, Headers, IcmpError};
pub use incident::{Destination, Incident, IncidentState};
pub use look_up::LookUp;
pub use note::Note;
pub use probe::{PortHolder, PortShortage, Probe, ProbeId, ProbeKind, Query, Response, Role};
pub use question::{Dialled, Effort, Host, Method, Origin, Question, Topic};
use schemars::JsonSchema;
pub use scope::{Scope, Target};
use serde::{Deserialize, Serialize};
pub use socket_news::{Mishap, SocketNews};

pub use crate::answer::{Answer, RecordType};
use crate::node::{NetnsId, Node};
use crate::text::{Redact, Text};

#[derive(Clone, Debug, Redact)]
pub enum Record {
    Question(Question),
    Visibility(Visibility),
    /// The node as it is now. It replaces the one before.
    Node(Arc<Node>),
    Cluster(Box<ClusterFacts>),
    /// The rest of the capture is one of its failures, or nothing if that was not kept.
    Incident(Box<Incident>),
    Scope(Scope),
    Probe(Probe),
    Response {
        probe: ProbeId,
        response: Response,
        /// Zero if it was not recorded.
        time_ns: u64,
    },
    /// It comes before its queries.
    LookUp(Box<LookUp>),
    Event(Event),
    Socket(SocketNews),
    /// A trace message from nftables, which carries no time.
    Rule {
        netns: NetnsId,
        headers: Headers,
        step: RuleStep,
    },
    /// What went unreported at some time up to `time_ns`, and after the last such record.
    Lost {
        missed: Missed,
        time_ns: u64,
    },
    /// From here on, only one watched exchange in this many is reported.
    Sampling {
        one_in: u32,
        time_ns: u64,
    },
    Note(Note),
    /// Every event up to this time has been recorded.
    Clock {
        time_ns: u64,
    },
    End {
        time_ns: u64,
    },
    /// Stands for one that only a later release can read.
    Unknown {
        /// Nothing can be said without it.
        is_essential: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Redact)]
pub struct Missed {
    /// Events that were lost.
    pub events: u64,
    /// Dropped packets whose ports could not be read, and which may have been followed ones.
    pub unread: u64,
    /// Events of the exchanges that sampling left out.
    pub skipped: u64,
    /// Flows that were not followed at all, because their source opened too many.
    pub turned_away: u64,
}

impl Missed {
    /// A followed packet may have been somewhere without being seen there.
    pub fn leaves_holes(&self) -> bool {
        self.events > 0 || self.unread > 0
    }

    pub fn add(&mut self, more: Self) {
        self.events = self.events.saturating_add(more.events);
        self.unread = self.unread.saturating_add(more.unread);
        self.skipped = self.skipped.saturating_add(more.skipped);
        self.turned_away = self.turned_away.saturating_add(more.turned_away);
    }
}

/// What this kernel let the run see.
#[derive(Clone, Debug, Default, Serialize, JsonSchema, Redact)]
pub struct Visibility {
    pub tracepoints: bool,
    pub function_probes: bool,
    pub rule_trace: RuleTrace,
    /// One sentence for each thing that is missing, with what it costs.
    pub gaps: Vec<Text>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Redact,
)]
#[serde(rename_all = "kebab-case")]
pub enum RuleTrace {
    FunctionProbes,
    TemporaryTables,
    #[default]
    None,
}
