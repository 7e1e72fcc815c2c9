//! What Kubernetes' own NetworkPolicies make of one flow, whichever engine enforces them.

use std::net::{IpAddr, SocketAddr};

use super::Labels;
use crate::net::Protocol;
use crate::text::{HostName, NamespaceName, PolicyName, Redact};

#[derive(Clone, Debug, Redact)]
pub struct PolicyRuling {
    /// A pod or a node.
    pub client: HostName,
    pub protocol: Protocol,
    pub backend: SocketAddr,
    /// `None` for an end that is no pod.
    pub egress: Option<Side>,
    pub ingress: Option<Side>,
}

/// One pod's policies for one direction.
#[derive(Clone, Debug, Redact)]
pub struct Side {
    pub pod: HostName,
    /// Those that select it. With none, it may do anything.
    pub policies: Vec<PolicyName>,
    pub allowed_by: Option<PolicyName>,
    /// One that takes this peer on other ports only, with those ports.
    pub other_ports: Option<(PolicyName, Vec<u16>)>,
    /// As a rule would have to select the other end.
    pub peer: Peer,
}

#[derive(Clone, Debug, Redact)]
pub enum Peer {
    Pods {
        /// `None` if it is the policy's own.
        namespace: Option<NamespaceName>,
        labels: Labels,
    },
    Address(IpAddr),
}

impl PolicyRuling {
    /// Each with its direction's name.
    pub fn sides(&self) -> impl Iterator<Item = (&'static str, &Side)> {
        let both = [("egress", &self.egress), ("ingress", &self.ingress)];
        both.into_iter()
            .filter_map(|(way, side)| Some((way, side.as_ref()?)))
    }

    pub fn denies(&self) -> bool {
        self.sides().any(|(_, side)| side.denies())
    }
}

impl Side {
    pub fn denies(&self) -> bool {
        !self.policies.is_empty() && self.allowed_by.is_none()
    }
}
