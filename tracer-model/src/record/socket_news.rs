//! What a TCP socket on the node went through, which its packets do not show.

use std::net::SocketAddr;

use crate::node::NetnsId;
use crate::text::Redact;

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct SocketNews {
    pub time_ns: u64,
    pub netns: NetnsId,
    /// As the socket has them.
    pub client: SocketAddr,
    pub server: SocketAddr,
    pub is_the_servers: bool,
    pub mishap: Mishap,
}

#[derive(Clone, Copy, Debug, PartialEq, Redact)]
pub enum Mishap {
    /// It was closed before it had connected.
    GaveUp,
    /// Its timer ran out, and it sent its oldest data again.
    Resent {
        /// In a row, with nothing acknowledged in between.
        times: u8,
        unacknowledged: u32,
        /// The peer has said that it holds later segments, so those get through.
        is_peer_heard: bool,
    },
    Reset {
        /// It had sent something since it last got any data, or had never got any.
        was_waiting: bool,
    },
}
