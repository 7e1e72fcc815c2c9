//! One of the things that an application does, in turn, to reach its target.

use schemars::JsonSchema;
use serde::Serialize;
use tracer_model::text::{Redact, Text};

#[derive(Clone, Debug, Serialize, JsonSchema, Redact)]
pub struct Step {
    pub name: StepName,
    pub status: StepStatus,
    /// What it came to.
    pub text: Text,
    pub time_us: Option<u64>,
    /// The index of the exchange that decided it.
    pub exchange: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, Redact)]
#[serde(rename_all = "kebab-case")]
pub enum StepName {
    Dns,
    /// A proxy took the connection.
    Sidecar,
    Connect,
    Tls,
    Http,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, Redact)]
#[serde(rename_all = "kebab-case")]
pub enum StepStatus {
    Ok,
    Failed,
    /// It has a finding that settles nothing.
    Inconclusive,
    NotReached,
}

tracer_model::net::display_as_serialized!(StepName, StepStatus);
