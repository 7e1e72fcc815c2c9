//! IPVS's services and UDP connections.

use std::net::SocketAddr;

use super::conntrack::Pin;
use crate::net::Protocol;
use crate::text::Redact;

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct Ipvs {
    pub services: Vec<IpvsService>,
    /// Only those of UDP.
    pub connections: Vec<Pin>,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct IpvsService {
    pub protocol: Protocol,
    pub address: SocketAddr,
    /// The destinations that take new connections.
    pub active: Vec<SocketAddr>,
    /// Those of weight 0, which keep only the connections that they have.
    pub drained: Vec<SocketAddr>,
}
