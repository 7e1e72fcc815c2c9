//! The connection tracker's limits and counters, and the UDP flows that it pins to backends.

use std::net::SocketAddr;

use crate::text::Redact;

/// A flow whose packets keep going to one backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Redact)]
pub struct Pin {
    pub client: SocketAddr,
    pub service: SocketAddr,
    /// The same as `service` if the flow was not translated.
    pub backend: SocketAddr,
}

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct Conntrack {
    pub count: u64,
    pub max: u64,
    pub insert_failed: u64,
    pub dropped: u64,
    pub udp: Vec<Pin>,
}
