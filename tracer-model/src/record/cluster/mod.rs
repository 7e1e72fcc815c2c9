//! What only a fleet's client knows: the API's word, and which nodes did not report.

mod backends;
mod comparison;
mod policies;
mod sweep;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

pub use backends::{ClosedPort, EmptyService, IntendedPort, Labels, Vacancy, Workload};
pub use comparison::{Comparison, Difference, Lag, NodeBehind, Omission};
pub use policies::{Peer, PolicyRuling, Side};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use sweep::{Aim, Spared, Sweep, SweptService, Trial, TrialResult};

use crate::net::Protocol;
use crate::text::{FilePath, HostName, Redact, ServiceName, Term, Text};

#[derive(Clone, Debug, Default, Redact)]
pub struct ClusterFacts {
    /// The Service in question, which for DNS is the cluster's.
    pub service: Option<ServiceName>,
    /// Those that get its traffic.
    pub endpoints: Vec<Endpoint>,
    /// If it has none, a sentence for each state that its pods are in.
    pub why_no_endpoints: Vec<Text>,
    pub local_policy: Option<LocalPolicy>,
    pub absent: Vec<AbsentNode>,
    /// The nodes that were asked for their kept failures, each with the Unix time in seconds from
    /// which it has kept them.
    pub monitored: Vec<(HostName, u64)>,
    /// Those of the Services that were asked about, or that failed.
    pub ports: Vec<IntendedPort>,
    pub empty: Vec<EmptyService>,
    pub closed: Vec<ClosedPort>,
    /// For the flows that failed.
    pub rulings: Vec<PolicyRuling>,
    pub comparison: Option<Comparison>,
    pub sweep: Option<Sweep>,
}

impl ClusterFacts {
    pub fn nodes_behind(&self) -> impl Iterator<Item = &NodeBehind> {
        self.comparison.iter().flat_map(|it| &it.behind)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Redact)]
pub struct Endpoint {
    pub protocol: Protocol,
    pub address: SocketAddr,
    pub pod: Option<HostName>,
    pub node: Option<HostName>,
}

/// A Service that has endpoints, and that each node forwards only to its own.
#[derive(Clone, Debug, Redact)]
pub struct LocalPolicy {
    pub service: ServiceName,
    /// The field of its spec that says so.
    pub field: Term,
    /// Those that it holds for.
    pub addresses: Vec<IpAddr>,
    /// The node whose endpoints count, if that is not the client's.
    pub entry_node: Option<HostName>,
    /// Those that have an endpoint.
    pub nodes: BTreeSet<HostName>,
}

#[derive(Clone, Debug, Redact)]
pub struct AbsentNode {
    pub name: HostName,
    pub why: Text,
    /// By an Event, kubelet cannot open this file, and so starts no pod.
    pub missing_resolv_conf: Option<FilePath>,
}
