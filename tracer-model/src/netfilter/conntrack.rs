//! The connection tracker's limits and counters, and the UDP flows that it pins to backends.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::is_default;

/// A flow whose packets keep going to one backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pin {
    pub client: SocketAddr,
    pub service: SocketAddr,
    /// The same as `service` if the flow was not translated.
    pub backend: SocketAddr,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conntrack {
    pub count: u64,
    pub max: u64,
    pub insert_failed: u64,
    pub dropped: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub udp: Vec<Pin>,
}
