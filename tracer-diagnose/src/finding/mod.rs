//! A finding is data: a cause, what it is about, where, how sure, and what to do.

pub(crate) mod accept_rule;
pub(crate) mod advice;
mod affected;
mod cause;
mod placing;
pub(crate) mod ruling;
pub(crate) mod target_port;
pub(crate) mod vacancy;

use std::net::{IpAddr, SocketAddr};

pub use affected::Affected;
pub use cause::{Cause, Checks, Isolation, Manual, Rank, Section, Trait};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Serialize;
pub use shell::Change;
use tracer_model::net::{Direction, Family, Hook};
use tracer_model::netfilter::{Backend, Policy, Rule};
use tracer_model::node::Namespace;
use tracer_model::text::{
    ChainName, DnsName, FilePath, HostName, InterfaceName, Phrase, Redact, RuleText, ServiceName,
    SysctlPath, TableName, Text, text,
};

use crate::evidence::Decision;

pub(crate) mod shell;

#[derive(Clone, Debug, Serialize, JsonSchema, Redact)]
pub struct Finding {
    pub cause: &'static Cause,
    pub confidence: Confidence,
    pub summary: Text,
    /// The `namespace/name` of the Service that it is about, if that is just one.
    pub service: Option<ServiceName>,
    /// In `fleet check`, each Service that it breaks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceName>,
    pub place: Place,
    pub rule: Option<DecidingRule>,
    /// Those that took part in a denial, as far as the node records them.
    pub policies: Vec<Policy>,
    pub evidence: Vec<Text>,
    pub fix: Fix,
    /// How many exchanges showed it.
    pub count: u64,
    /// In `watch`, who met it on the way to what. Up to 64 are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub affected: Vec<Affected>,
    /// The nodes whose clients met it, when several took part.
    pub clients_on: Vec<HostName>,
    /// The index of an exchange that shows it.
    pub exchange: Option<usize>,
    /// What is wrong with its Service, in few enough words for a headline.
    #[serde(skip)]
    pub gist: Option<Text>,
    #[serde(skip)]
    pub subject: Subject,
    /// The client and the backend of that exchange.
    #[serde(skip)]
    pub ends: Option<(IpAddr, IpAddr)>,
}

/// What a finding is about. Two of one cause are one fault if they agree in this.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Redact)]
pub enum Subject {
    /// Its rule, or else its place.
    Place,
    WholeNode,
    /// A pod or a node.
    Host(HostName),
    Address(IpAddr),
    Port(SocketAddr),
    Range(IpNet),
    /// By its namespace and its priority.
    RoutingRule(HostName, u32),
    Setting(SysctlPath),
    File(FilePath),
    SearchSuffix(DnsName),
    /// Of the network between nodes.
    Direction(Direction),
}

/// From the surest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, Redact)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// The packet was seen doing it.
    Proven,
    Likely,
    Possible,
}

tracer_model::net::display_as_serialized!(Confidence);

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Redact)]
pub struct Place {
    /// Empty for a fault that is in the API's objects alone.
    pub node: HostName,
    pub pod: Option<HostName>,
    pub interface: Option<InterfaceName>,
    pub hook: Option<Hook>,
    pub direction: Option<Direction>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Redact)]
pub struct DecidingRule {
    pub backend: Backend,
    pub family: Family,
    pub table: TableName,
    pub chain: ChainName,
    pub handle: Option<u64>,
    pub position: Option<usize>,
    pub text: RuleText,
    /// Found by matching the packet against the rules, not by tracing them.
    pub inferred: bool,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema, Redact)]
pub struct Fix {
    pub text: Text,
    pub commands: Vec<Text>,
    pub undo: Vec<Text>,
    pub risk: Option<Text>,
    /// It is to trace on the next node too, which a fleet has tried.
    #[serde(skip)]
    pub is_to_follow_on: bool,
}

impl DecidingRule {
    pub fn new(rule: &Rule, inferred: bool) -> Self {
        Self {
            backend: rule.backend,
            family: rule.family,
            table: rule.table.clone(),
            chain: rule.chain.clone(),
            handle: rule.handle,
            position: rule.position,
            text: rule.text.clone(),
            inferred,
        }
    }

    pub(crate) fn of(decision: &Decision) -> Option<Self> {
        Some(Self::new(decision.rule.as_ref()?, decision.inferred))
    }

    pub fn whereabouts(&self) -> Text {
        let Self {
            backend,
            family,
            table,
            chain,
            ..
        } = self;
        let number = (self.handle.map(|handle| text!(", handle {handle}")))
            .or(self.position.map(|position| text!(", rule {position}")));
        let inferred = self
            .inferred
            .then_some(" (inferred by matching, not traced)");
        text!("{backend}: table {family} {table}, chain {chain}{number}{inferred}")
    }
}

impl Finding {
    pub fn is_decisive(&self) -> bool {
        self.confidence != Confidence::Possible && !self.cause.is(Trait::Inconclusive)
    }

    pub fn at_most(mut self, confidence: Confidence) -> Self {
        self.confidence = self.confidence.max(confidence);
        self
    }

    pub fn likely_unless(self, is_proven: bool) -> Self {
        match is_proven {
            true => self,
            false => self.at_most(Confidence::Likely),
        }
    }

    pub fn about(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }

    pub fn on_interface(mut self, name: &InterfaceName) -> Self {
        self.place.interface = Some(name.clone());
        self
    }

    /// `None` places it on the node itself, wherever the packet was last seen.
    pub fn in_pod(mut self, pod: Option<&Namespace>) -> Self {
        self.place.pod = pod.map(|pod| pod.name.clone());
        self
    }

    pub fn going(mut self, direction: Direction) -> Self {
        self.place.direction = Some(direction);
        self
    }

    pub fn evidence(mut self, lines: impl IntoIterator<Item = Text>) -> Self {
        self.evidence.extend(lines);
        self
    }

    pub fn fix(mut self, text: impl Phrase) -> Self {
        (self.fix.text, self.fix.is_to_follow_on) = (Text::from(&text), false);
        self
    }

    /// Offers all of the changes, or none if one cannot be written safely.
    pub fn changes(mut self, changes: impl IntoIterator<Item = Option<Change>>) -> Self {
        let changes: Option<Vec<_>> = changes.into_iter().collect();
        let changes = changes.unwrap_or_default();
        self.fix.undo = changes
            .iter()
            .rev()
            .filter_map(|change| change.undo.clone())
            .collect();
        self.fix.commands = changes.into_iter().map(|change| change.apply).collect();
        self
    }

    pub fn risk(mut self, risk: Option<impl Phrase>) -> Self {
        self.fix.risk = risk.as_ref().map(Text::from);
        self
    }

    /// Makes `self` the root cause, with what it led to as its first evidence.
    pub fn behind(mut self, consequence: Self) -> Self {
        self.evidence.insert(0, consequence.summary);
        Self {
            count: consequence.count,
            service: self.service.or(consequence.service),
            exchange: self.exchange.or(consequence.exchange),
            ends: self.ends.or(consequence.ends),
            ..self
        }
    }
}
