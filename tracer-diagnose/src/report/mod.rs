//! The report, whose fields are the JSON contract.

mod check;
mod coverage;
mod destination;
mod exchange;
mod hops;
mod incident;
mod narration;
mod step;

use std::collections::HashSet;
use std::net::SocketAddr;

pub use check::{Cell, Check, CheckKind, CheckStatus};
pub use coverage::Coverage;
pub use destination::DestinationReport;
pub use exchange::{ExchangeReport, PacketReport};
pub use hops::{Hop, HopKind};
pub use incident::{IncidentReport, timestamp};
use schemars::JsonSchema;
use serde::Serialize;
pub use step::{Step, StepName, StepStatus};
use tracer_model::record::{Endpoint, Note, Role, Visibility};
use tracer_model::text::{HostName, Phrase, Redact, Text};

use crate::finding::{Cause, Finding};

pub const SCHEMA: u32 = 1;
/// A watch on a node that talks to the whole world must not grow with it.
const MAX_BACKENDS: usize = 256;

/// The last line that `nettrace --json` prints. Later versions may add fields.
#[derive(Debug, Default, Serialize, JsonSchema, Redact)]
pub struct Report {
    #[schemars(extend("const" = SCHEMA))]
    pub schema: u32,
    pub status: Status,
    pub headline: Text,
    pub node: Text,
    /// For a name or a URL: the look-up, the connection, TLS and HTTP, from one of the clients.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// From `fleet check`: DNS, the nodes' rules, the paths to each node and each Service, worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// From `--recent`: what is failing first, and then the latest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub incidents: Vec<IncidentReport>,
    /// From `watch`: those with the most failures first, and then the busiest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<DestinationReport>,
    pub findings: Vec<Finding>,
    #[serde(serialize_with = "as_sentences")]
    #[schemars(with = "Vec<String>")]
    pub notes: Vec<Note>,
    #[serde(serialize_with = "as_sentences")]
    #[schemars(with = "Vec<String>")]
    pub tested: Vec<Coverage>,
    #[serde(serialize_with = "as_sentences")]
    #[schemars(with = "Vec<String>")]
    pub not_tested: Vec<Coverage>,
    pub backends: Vec<BackendCount>,
    /// One for each node, when several took part.
    pub nodes: Vec<NodeReport>,
    /// The backends that kube-proxy uses, as the API lists them, in a fleet run.
    pub endpoints: Vec<Endpoint>,
    pub visibility: Visibility,
    pub exchanges: Vec<ExchangeReport>,
    pub lost_events: u64,
    /// A watch of everything had to leave some of it out.
    #[serde(skip)]
    pub is_partial: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema, Redact)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Healthy,
    Broken,
    #[default]
    Inconclusive,
}

tracer_model::net::display_as_serialized!(Status, crate::journey::Outcome);

/// How one node's own clients fared: a row of the node-by-backend table.
#[derive(Debug, Default, Serialize, JsonSchema, Redact)]
pub struct NodeReport {
    pub name: HostName,
    pub status: Status,
    pub causes: Vec<&'static Cause>,
    pub backends: Vec<BackendCount>,
    /// Why nothing is known about it.
    pub absence: Option<Text>,
}

#[derive(Clone, Debug, Serialize, JsonSchema, Redact)]
pub struct BackendCount {
    pub address: SocketAddr,
    pub sent: u64,
    pub answered: u64,
}

impl NodeReport {
    pub fn healthy(name: &HostName) -> Self {
        Self {
            name: name.clone(),
            status: Status::Healthy,
            ..Self::default()
        }
    }

    /// Its clients met this.
    pub fn add(&mut self, finding: &Finding) {
        self.status = match finding.is_decisive() || self.status == Status::Broken {
            true => Status::Broken,
            false => Status::Inconclusive,
        };
        if !self.causes.contains(&finding.cause) {
            self.causes.push(finding.cause);
        }
    }
}

impl Report {
    pub fn new(node: Text, visibility: Visibility, lost_events: u64) -> Self {
        Self {
            schema: SCHEMA,
            node,
            visibility,
            lost_events,
            ..Self::default()
        }
    }

    pub fn is_redacted(&self) -> bool {
        self.notes.contains(&Note::Redacted)
    }

    pub fn drop_repeated_notes(&mut self) {
        let mut seen = HashSet::new();
        self.notes.retain(|note| seen.insert(note.clone()));
    }

    pub fn count_for_backend(&mut self, address: SocketAddr, was_answered: bool) {
        self.add_to_backend(BackendCount {
            address,
            sent: 1,
            answered: was_answered.into(),
        });
    }

    pub fn add_to_backend(&mut self, count: BackendCount) {
        match self
            .backends
            .binary_search_by_key(&count.address, |backend| backend.address)
        {
            Ok(index) => {
                self.backends[index].sent += count.sent;
                self.backends[index].answered += count.answered;
            }
            Err(_) if self.backends.len() >= MAX_BACKENDS => {}
            Err(index) => self.backends.insert(index, count),
        }
    }

    pub fn failing_step(&self) -> Option<&Step> {
        let is_amiss =
            |step: &&Step| matches!(step.status, StepStatus::Failed | StepStatus::Inconclusive);
        self.steps.iter().find(is_amiss)
    }

    /// The exchange that best shows the path working: the one that decided the last step.
    pub fn healthy_example(&self) -> Option<&ExchangeReport> {
        // Of a connection through proxies, the part that crosses the network.
        let connect = self
            .steps
            .iter()
            .find(|step| step.name == StepName::Connect);
        let deciding = connect
            .or(self.steps.last())
            .and_then(|step| self.exchanges.get(step.exchange?));
        if let Some(deciding) = deciding.filter(|one| one.outcome.is_success()) {
            return Some(deciding);
        }
        let asked = self
            .exchanges
            .iter()
            .filter(|one| one.role.is_none_or(|role| role == Role::Main));
        let mut answered = asked.filter(|one| one.outcome.is_success());
        let last = answered.clone().next_back()?;
        answered.find(|one| one.question == last.question)
    }

    /// Drops the exchanges that no finding points to, but for a healthy example.
    pub fn keep_only_telling_exchanges(&mut self) {
        let mut kept: Vec<_> = self.healthy_example().into_iter().cloned().collect();
        for finding in &mut self.findings {
            let shown = finding.exchange.and_then(|index| self.exchanges.get(index));
            finding.exchange = shown.map(|_| kept.len());
            kept.extend(shown.cloned());
        }
        kept.iter_mut().for_each(|exchange| exchange.parent = None);
        self.steps.iter_mut().for_each(|step| step.exchange = None);
        self.exchanges = kept;
    }
}

fn as_sentences<S: serde::Serializer>(items: &[impl Phrase], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(items.iter().map(Text::from))
}
