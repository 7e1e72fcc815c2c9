//! Network policies, as a scenario states them.

use crate::kubelet::Pod;
use crate::proxy::Protocol;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ingress,
    Egress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    Deny,
    /// Sends DNS through the proxy, which allows the names that match one of these patterns.
    AllowNames(&'static [&'static str]),
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub action: Action,
    /// A workload, as `namespace/name`, or anyone.
    pub peer: Option<String>,
    pub protocol: Protocol,
    pub port: u16,
}

/// Once a policy selects a pod, what no rule allows in that direction is dropped.
#[derive(Clone, Debug)]
pub struct Policy {
    pub kind: &'static str,
    /// `namespace/name`, in the namespace of the pods that it selects.
    pub name: String,
    pub workload: String,
    pub direction: Direction,
    pub rules: Vec<Rule>,
}

impl Policy {
    /// A Kubernetes policy on `pod` and its replicas, which so far allows nothing.
    pub fn isolating(pod: &Pod, direction: Direction, name: &str) -> Self {
        let namespace = pod.name.split('/').next().unwrap_or_default();
        Self {
            kind: "NetworkPolicy",
            name: format!("{namespace}/{name}"),
            workload: workload_of(pod),
            direction,
            rules: Vec::new(),
        }
    }

    /// Adds a rule for TCP and one for UDP. Any action but `Allow` needs Cilium's own kind.
    pub fn with(mut self, action: Action, peer: Option<&Pod>, port: u16) -> Self {
        if action != Action::Allow {
            self.kind = "CiliumNetworkPolicy";
        }
        let rule = |protocol| Rule {
            action,
            peer: peer.map(workload_of),
            protocol,
            port,
        };
        self.rules.extend([Protocol::Tcp, Protocol::Udp].map(rule));
        self
    }
}

pub(super) fn workload_of(pod: &Pod) -> String {
    let without_suffix = pod.name.rsplit_once('-').map(|(workload, _)| workload);
    without_suffix.unwrap_or(&pod.name).to_owned()
}
