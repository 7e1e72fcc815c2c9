//! The probes that are sent untraced, to learn which few are worth tracing.

use std::net::SocketAddr;

use crate::net::Protocol;
use crate::text::{HostName, Id, Redact, ServiceName};

#[derive(Clone, Debug, Default, Redact)]
pub struct Sweep {
    pub services: Vec<SweptService>,
    pub trials: Vec<Trial>,
    /// The fleet runs that traced the trials which failed.
    pub traces: Vec<Id>,
}

#[derive(Clone, Debug, Default, Redact)]
pub struct SweptService {
    pub name: ServiceName,
    /// How many of its endpoints were only seen to have their port open, as for UDP.
    pub listening: usize,
    /// With `externalTrafficPolicy: Local`, the nodes that take its traffic from outside.
    pub served_on: Option<Vec<HostName>>,
    pub spared: Vec<Spared>,
}

/// A part of a Service that is sent nothing, on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Redact)]
pub enum Spared {
    /// Its application would hear of any datagram.
    Udp,
    Sctp,
    /// An ExternalName, or a Service with no ports.
    NothingToDial,
    /// A headless Service may name any port, and its pods neither declare nor open this one.
    NominalPort,
    /// It has no address yet, only a host name, or source ranges.
    LoadBalancer,
    /// No other node could send to it.
    NodePort,
}

/// One client and one address.
#[derive(Clone, Debug, Redact)]
pub struct Trial {
    pub aim: Aim,
    pub from: HostName,
    /// The pod that sent it, if that was not the node itself.
    pub pod: Option<HostName>,
    pub protocol: Protocol,
    /// `None` for the nameserver of a pod that was not asked.
    pub server: Option<SocketAddr>,
    /// The node that holds that address.
    pub to: Option<HostName>,
    /// Those that depend on it.
    pub services: Vec<ServiceName>,
    pub result: TrialResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Redact)]
pub enum Aim {
    Dns,
    /// From a pod on one node to a pod on another.
    Path,
    ClusterIp,
    NodePort,
    /// A load balancer's address, or an external IP.
    OuterAddress,
    Endpoint,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Redact)]
pub enum TrialResult {
    #[default]
    Unsent,
    Passed,
    /// It failed at first, and then passed each time.
    Recovered,
    /// It fails from the first pod that was tried, and passes from another.
    PassedFromAnother,
    Failed,
    /// Small packets pass, and full-size ones do not.
    TooLarge,
    /// It failed, and its address has since left the API.
    Outdated,
}

impl TrialResult {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TooLarge)
    }

    pub fn is_success(self) -> bool {
        matches!(
            self,
            Self::Passed | Self::Recovered | Self::PassedFromAnother
        )
    }
}

impl Trial {
    pub fn client(&self) -> &HostName {
        self.pod.as_ref().unwrap_or(&self.from)
    }

    /// It goes to a pod's own address, and through no Service.
    pub fn is_direct(&self) -> bool {
        matches!(self.aim, Aim::Path | Aim::Endpoint)
    }

    /// `nettrace dns` looks into these, and a plain handshake into the others.
    pub fn is_of_dns(&self) -> bool {
        self.aim == Aim::Dns || self.protocol == Protocol::Udp
    }
}
