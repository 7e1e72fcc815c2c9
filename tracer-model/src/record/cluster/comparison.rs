//! Each node's Services, held against the API's.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use crate::net::Protocol;
use crate::node::KubeProxy;
use crate::text::{HostName, Redact, ServiceName, Term};

#[derive(Clone, Debug, Default, Redact)]
pub struct Comparison {
    /// How many of the API's Service ports the nodes were held to.
    pub ports: usize,
    /// How many nodes were.
    pub nodes: usize,
    pub behind: Vec<NodeBehind>,
    /// Those that some node is behind on.
    pub services: BTreeSet<ServiceName>,
    pub omissions: Vec<(HostName, Omission)>,
    /// Those that a label or an annotation puts in other hands.
    pub exempt: BTreeSet<ServiceName>,
}

/// A node that stayed behind the API, or whose kube-proxy is gone.
#[derive(Clone, Debug, Default, Redact)]
pub struct NodeBehind {
    pub node: HostName,
    /// The eBPF datapath, if that serves them in kube-proxy's place.
    pub datapath: Option<Term>,
    pub kube_proxy: Option<KubeProxy>,
    /// No kube-proxy runs where one should.
    pub is_stopped: bool,
    /// A few, the most harmful first.
    pub lags: Vec<Lag>,
    /// How many Services it is behind on.
    pub services: usize,
    /// For how long the API has stood still on the oldest of those, at least.
    pub seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Redact)]
pub struct Lag {
    pub difference: Difference,
    pub service: Option<ServiceName>,
    pub protocol: Protocol,
    pub address: SocketAddr,
}

/// What the node has, against the API. The most harmful comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Redact)]
pub enum Difference {
    StaleEndpoint(SocketAddr),
    MissingPort,
    MissingEndpoint(SocketAddr),
    ExtraPort,
}

/// Why a node was not held to the API.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Redact)]
pub enum Omission {
    /// It has no Service rules, and nothing says that it should.
    NoRules,
    /// This serves them, and nettrace cannot read its tables.
    OtherProxy(Term),
    RulesUnread,
    /// It differed, and the run ended before that could be told from a moment's lag.
    Unsettled,
    NoAnswer,
}
