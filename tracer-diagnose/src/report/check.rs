//! One line of `fleet check`'s table.

use schemars::JsonSchema;
use serde::Serialize;
use tracer_model::netfilter::Policy;
use tracer_model::text::{HostName, Redact, Text};

#[derive(Clone, Debug, Serialize, JsonSchema, Redact)]
pub struct Check {
    pub kind: CheckKind,
    /// A Service's `namespace/name`, or for a path the node that it leads to.
    pub name: Text,
    pub status: CheckStatus,
    /// Why it has that status, where no finding says.
    pub detail: Option<Text>,
    /// The indexes of the findings that break it.
    pub findings: Vec<usize>,
    /// Those that deny it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<Policy>,
    /// With `externalTrafficPolicy: Local`, the nodes that take its traffic from outside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub served_on: Option<Vec<HostName>>,
    pub cells: Vec<Cell>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, Redact)]
#[serde(rename_all = "kebab-case")]
pub enum CheckKind {
    Dns,
    /// The nodes' Service rules against the API.
    Rules,
    Path,
    Service,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, Redact)]
#[serde(rename_all = "kebab-case")]
pub enum CheckStatus {
    Broken,
    /// It failed for no known reason, or its probes were not all sent.
    Inconclusive,
    /// By a policy, which is no fault.
    Denied,
    Starting,
    ScaledToZero,
    /// There is no harmless way to test it.
    NotTested,
    Healthy,
}

tracer_model::net::display_as_serialized!(CheckStatus);

/// What one node's clients got.
#[derive(Clone, Debug, Serialize, JsonSchema, Redact)]
pub struct Cell {
    pub node: HostName,
    pub status: CheckStatus,
    /// How many addresses were tried, and how many of those worked.
    pub tried: u64,
    pub passed: u64,
    /// The index of an exchange that shows its failure.
    pub exchange: Option<usize>,
}
