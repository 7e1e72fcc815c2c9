//! TCP listeners and UDP sockets.

use std::net::{IpAddr, SocketAddr};

use crate::net::Protocol;
use crate::text::Redact;

#[derive(Clone, Debug, Redact)]
pub struct Socket {
    pub protocol: Protocol,
    pub local: SocketAddr,
    /// Where a UDP socket is connected to.
    pub peer: Option<SocketAddr>,
    pub ipv6_only: bool,
    /// Connections that wait for `accept`, or bytes that wait to be read.
    pub queued: u32,
    pub capacity: u32,
}

impl Socket {
    /// Whether a packet for `address` on its port would reach it.
    pub fn takes(&self, address: IpAddr) -> bool {
        match self.local.ip() {
            IpAddr::V6(own) if own.is_unspecified() => address.is_ipv6() || !self.ipv6_only,
            IpAddr::V4(own) if own.is_unspecified() => address.is_ipv4(),
            own => own == address,
        }
    }
}
