//! IPVS's services and UDP connections.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::conntrack::Pin;
use super::is_default;
use crate::net::Protocol;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ipvs {
    #[serde(skip_serializing_if = "is_default")]
    pub services: Vec<IpvsService>,
    /// Only those of UDP.
    #[serde(skip_serializing_if = "is_default")]
    pub connections: Vec<Pin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IpvsService {
    pub protocol: Protocol,
    pub address: SocketAddr,
    /// The destinations that take new connections.
    #[serde(default, skip_serializing_if = "is_default")]
    pub active: Vec<SocketAddr>,
    /// Those of weight 0, which keep only the connections that they have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained: Vec<SocketAddr>,
}
