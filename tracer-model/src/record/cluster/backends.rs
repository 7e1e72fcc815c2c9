//! What the API says of a Service's pods, where something is amiss with them.

use std::net::SocketAddr;

use super::Endpoint;
use crate::net::Protocol;
use crate::text::{HostName, Label, Quote, Redact, ServiceName, Term, Text};

/// Keys with their values.
pub type Labels = Vec<(Label, Label)>;

/// A Service port as the API had it when the run ended.
#[derive(Clone, Debug, Redact)]
pub struct IntendedPort {
    pub service: ServiceName,
    pub protocol: Protocol,
    /// At its cluster IPs, and any outside addresses.
    pub addresses: Vec<SocketAddr>,
    pub node_port: Option<u16>,
    pub is_behind_a_balancer: bool,
    /// All that some node may send to.
    pub endpoints: Vec<SocketAddr>,
    /// The Service or its endpoints changed during the run.
    pub has_changed: bool,
}

#[derive(Clone, Debug, Redact)]
pub struct EmptyService {
    pub service: ServiceName,
    /// The one port that has no endpoint, if another has.
    pub port: Option<(Protocol, u16)>,
    pub vacancy: Vacancy,
}

/// The one reason why a Service has no endpoint.
#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Vacancy {
    NoSelector,
    NoPodMatches {
        selector: Labels,
        /// The pod that comes closest, and its labels that stand for the selector's.
        nearest: Option<(HostName, Labels)>,
        /// That pod is some other application's.
        is_far: bool,
    },
    ScaledToZero(Workload),
    /// It wants pods and has none.
    NoPodsMade(Workload, Option<Quote>),
    NamedPortMissing {
        name: Label,
        pod: HostName,
        /// The pod's ports, each with its name if it has one.
        declared: Vec<(u16, Option<Label>)>,
    },
    ProbeFails {
        pod: HostName,
        /// `readiness` or `startup`.
        kind: Term,
        probe: Text,
        /// By kubelet's latest Event.
        failure: Option<Quote>,
    },
    /// It is in this state, and will not be ready without help.
    PodIs(HostName, Text),
    /// Its pods are on their way up or down.
    Starting(HostName),
    /// Its pods have done their work, as a Job's do.
    Finished(HostName),
    /// It is ready, and no EndpointSlice has it.
    Unlisted(HostName),
    Unknown(Quote),
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct Workload {
    pub kind: Term,
    pub name: HostName,
}

/// A Service port with ready endpoints at which no socket takes requests.
#[derive(Clone, Debug, Redact)]
pub struct ClosedPort {
    pub service: ServiceName,
    pub port: u16,
    /// At least one. What follows is of the first.
    pub endpoints: Vec<Endpoint>,
    /// How many of the port's other endpoints have it open.
    pub others: usize,
    /// The sockets that have its port, on other addresses.
    pub bound_to: Vec<SocketAddr>,
    /// The ports that are open there, and that the Service does not use.
    pub open: Vec<u16>,
    /// The pod's `containerPort`s.
    pub declared: Vec<u16>,
    /// The Service is headless, so its clients choose their port, and the pod does not declare this one.
    pub is_nominal: bool,
    /// A mesh's proxy answers the handshake all the same.
    pub is_behind_a_proxy: bool,
}

impl Vacancy {
    /// Nobody has to mend it.
    pub fn is_ordinary(&self) -> bool {
        matches!(
            self,
            Self::ScaledToZero(_) | Self::Starting(_) | Self::Finished(_)
        )
    }
}
