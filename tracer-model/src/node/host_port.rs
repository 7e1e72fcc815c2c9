//! The hostPorts that the runtime asked the network plugin for.

use std::net::{IpAddr, SocketAddr};

use super::namespace::Namespace;
use super::snapshot::Node;
use crate::net::Protocol;
use crate::text::{Id, Redact};

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct HostPort {
    pub protocol: Protocol,
    /// `None` for every address of the node.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub target: SocketAddr,
    pub pod_uid: Option<Id>,
}

impl Node {
    /// The running pod that has `address` as a hostPort. The record can outlast its pod.
    pub fn host_port(
        &self,
        protocol: Protocol,
        address: SocketAddr,
    ) -> Option<(&HostPort, &Namespace)> {
        let is_it = |one: &&HostPort| {
            (one.protocol, one.port) == (protocol, address.port())
                && one.target.is_ipv4() == address.is_ipv4()
                && one.address.is_none_or(|only| only == address.ip())
                && self.host.owns(address.ip())
        };
        self.host_ports.iter().filter(is_it).find_map(|one| {
            let pod = self.pod_at(one.target.ip())?;
            let uids = one.pod_uid.as_ref().zip(pod.pod_uid.as_ref());
            uids.is_none_or(|(wanted, own)| wanted == own)
                .then_some((one, pod))
        })
    }
}
