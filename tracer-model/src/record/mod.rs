//! What a run saw, as a sequence of records. A live run and a replay analyse the same sequence.

mod dns;
mod event;
mod headers;
mod probe;

pub use dns::DnsSummary;
pub use probe::Query;
use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

pub use dns::response_code_name;
pub use event::{Event, Loss, LossKind, Point, RuleStep, Tracking};
pub use headers::{Content, Headers, IcmpError};
pub use probe::{Answer, Probe, ProbeId, Response, Role};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::net::Protocol;
use crate::node::{NetnsId, Node};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Question(Question),
    Visibility(Visibility),
    /// The node as it is now. It replaces the one before.
    Node(Arc<Node>),
    Scope(Scope),
    Probe(Probe),
    Response {
        probe: ProbeId,
        response: Response,
    },
    Event(Event),
    /// A trace message from nftables, which carries no time.
    Rule {
        netns: NetnsId,
        headers: Headers,
        step: RuleStep,
    },
    /// What went unreported at some time up to `time_ns`, and after the last such record.
    Lost {
        #[serde(flatten)]
        missed: Missed,
        #[serde(default)]
        time_ns: u64,
    },
    /// From here on, only one watched exchange in this many is reported.
    Sampling {
        one_in: u32,
        time_ns: u64,
    },
    /// Something that the operator should know about how the run went.
    Note(String),
    /// Every event up to this time has been recorded.
    Clock {
        time_ns: u64,
    },
    End {
        time_ns: u64,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Missed {
    /// Events that were lost.
    pub events: u64,
    /// Dropped packets whose ports could not be read, and which may have been followed ones.
    pub unread: u64,
    /// Events of the exchanges that sampling left out.
    pub skipped: u64,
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
    }
}

/// What the operator asked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Question {
    pub subject: Subject,
    /// The name or address, as it is shown.
    pub target: Option<String>,
    pub watch: bool,
    /// How long a request may go unanswered.
    pub timeout_ms: u64,
    /// Shared by the captures of one fleet run, whose watches all start before its first probe
    /// and end after its last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet_run: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    #[default]
    Dns,
    Service,
    Doctor,
}

/// What this kernel let the run see.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Visibility {
    pub tracepoints: bool,
    pub function_probes: bool,
    pub rule_trace: RuleTrace,
    /// One sentence for each thing that is missing, with what it costs.
    pub gaps: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RuleTrace {
    FunctionProbes,
    TemporaryTables,
    #[default]
    None,
}

/// Which real traffic is followed, besides the probes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    pub targets: Vec<Target>,
    /// Only requests made in these namespaces; `None` takes any that crosses the node.
    pub origins: Option<Vec<NetnsId>>,
    /// Only queries for this name, with or without a search suffix.
    pub name: Option<String>,
    /// The search suffixes; `None` takes any. One that starts with `svc.` also stands for each
    /// namespace's under it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suffixes: Option<BTreeSet<String>>,
}

impl Scope {
    pub fn covers(&self, netns: NetnsId) -> bool {
        !self.targets.is_empty()
            && self
                .origins
                .as_ref()
                .is_none_or(|origins| origins.contains(&netns))
    }

    pub fn has_name(&self, asked: Option<&str>) -> bool {
        let Some(name) = &self.name else { return true };
        let prefix = format!("{}.", name.trim_end_matches('.').to_ascii_lowercase());
        let asked = asked.unwrap_or_default().to_ascii_lowercase();
        let Some(suffix) = asked.strip_prefix(&prefix) else {
            return false;
        };
        let suffix = suffix.trim_end_matches('.');
        let of_all_namespaces = suffix.split_once('.').map(|(_, rest)| rest);
        let of_all_namespaces = of_all_namespaces.filter(|rest| rest.starts_with("svc."));
        suffix.is_empty()
            || self.suffixes.as_ref().is_none_or(|known| {
                known.contains(suffix) || of_all_namespaces.is_some_and(|one| known.contains(one))
            })
    }

    /// Takes up the search lists of the node's pods. Returns whether that changed anything.
    pub fn learn_suffixes(&mut self, node: &Node) -> bool {
        let Some(name) = &self.name else { return false };
        let (known, domain) = (self.suffixes.get_or_insert_default(), node.cluster_domain());
        let files = node.namespaces().flat_map(|here| &here.resolv_conf);
        let searched = files.flat_map(|file| &file.search).cloned();
        let all = searched.chain([domain.to_owned(), format!("svc.{domain}")]);
        let before = known.len();
        known.extend(
            all.filter(|_| !name.ends_with('.'))
                .map(|one| one.to_ascii_lowercase()),
        );
        known.len() > before
    }

    pub fn has_target(&self, protocol: Protocol, server: SocketAddr) -> bool {
        self.targets.iter().any(|target| {
            (target.protocol, target.port) == (protocol, server.port())
                && target.address.is_none_or(|address| address == server.ip())
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub protocol: Protocol,
    /// `None` stands for every address.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Target {
    pub const ANY_DNS: [Self; 2] = [Self::any_dns(Protocol::Udp), Self::any_dns(Protocol::Tcp)];

    const fn any_dns(protocol: Protocol) -> Self {
        Self {
            protocol,
            address: None,
            port: crate::net::DNS_PORT,
        }
    }

    pub fn is_dns(&self) -> bool {
        self.port == crate::net::DNS_PORT
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::ResolvConf;

    fn takes(name: &str, asked: &str) -> bool {
        let mut node = Node::default();
        node.host.resolv_conf = Some(ResolvConf::parse("search Corp.test\n"));
        let mut scope = Scope {
            name: Some(name.to_owned()),
            ..Scope::default()
        };
        scope.learn_suffixes(&node);
        scope.has_name(Some(asked))
    }

    #[test]
    fn a_name_takes_its_search_suffixes_and_no_other_endings() {
        for asked in [
            "API.",
            "api.corp.test.",
            "api.shop.svc.cluster.local.",
            "api.cluster.local.",
        ] {
            assert!(takes("api", asked), "{asked}");
        }
        for asked in [
            "api.payments.example.",
            "api.eu.corp.test.",
            "apiary.",
            "my.api.",
        ] {
            assert!(!takes("api", asked), "{asked}");
        }
        assert!(takes("api.", "api.") && !takes("api.", "api.corp.test."));
    }
}
