//! What a watch of everything tells the programs, and what its sockets tell it.

use bytemuck::{Pod, Zeroable};

use crate::filter::Endpoint;

pub const MAX_STEPS: usize = 128;
/// Of a UDP flow, this many sightings at devices are reported each way, before NAT and after.
pub const OPENING_SIGHTINGS: u8 = 16;

/// It is read-only, so the verifier keeps only the code that it calls for.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Watch {
    /// Not zero if every TCP connection is followed. The next two rest on it.
    pub connections: u8,
    /// Not zero if every UDP flow is.
    pub datagrams: u8,
    /// Not zero if conntrack should know each segment that the node passes on.
    pub expects_conntrack: u8,
    pub first_step: u8,
    /// Two to this power jiffies are about a quarter of a second.
    pub tick_bits: u32,
    pub steps: [Step; MAX_STEPS],
}

/// One test of a filter. It leads to an earlier step, or to a verdict.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Step {
    pub network: [u32; 4],
    pub mask: [u32; 4],
    /// A port or a protocol's number, or the network's IP version.
    pub number: u16,
    pub test: u16,
    /// The index of the client, of the server as dialled, or of the backend.
    pub party: u16,
    pub if_true: u8,
    pub if_false: u8,
}

impl Step {
    pub const PROTOCOL: u16 = 0;
    pub const PORT: u16 = 1;
    pub const NETWORK: u16 = 2;
    /// The socket is in a watched namespace.
    pub const ORIGIN: u16 = 3;

    pub const CLIENT: u16 = 0;
    pub const DIALLED: u16 = 1;
    pub const BACKEND: u16 = 2;

    pub const ACCEPT: u8 = 254;
    pub const REJECT: u8 = 255;
}

/// Trouble on a TCP socket. The ring's reader tells it from a packet's event by its size.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SocketEvent {
    pub time_ns: u64,
    pub client: Endpoint,
    pub server: Endpoint,
    pub netns: u32,
    pub kind: u8,
    pub is_the_servers: u8,
    /// How many times in a row its timer has run out.
    pub timeouts: u8,
    pub reserved: u8,
    pub unacknowledged: u32,
    /// How many later segments the peer has said that it holds.
    pub held_by_the_peer: u32,
    pub segments_received: u32,
    /// How many jiffies after data last came it last sent any.
    pub sent_after: i32,
}

impl SocketEvent {
    /// It was closed while it was connecting.
    pub const GAVE_UP: u8 = 1;
    pub const RESENT: u8 = 2;
    pub const RESET: u8 = 3;
}
