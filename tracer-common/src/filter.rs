//! What tells the probes which packets to follow.

use bytemuck::{Pod, Zeroable};

/// One end of a flow. An IPv4 address fills the first word.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Endpoint {
    pub address: [u32; 4],
    /// In host order. An ICMP echo's identifier stands as the client's port.
    pub port: u16,
    pub protocol: u8,
    /// 4 or 6, or zero in a target that stands for every address.
    pub version: u8,
}

/// A followed flow, filed under its client's endpoint and under each one that SNAT gives it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Flow {
    pub flags: u32,
    /// The namespace that holds the request and the reply, for packets that no longer say.
    pub received_in: [u32; 2],
}

impl Flow {
    pub const DNS: u32 = 1;
    /// Report every TCP segment, not only those that open, reset or are lost.
    pub const EVERY_SEGMENT: u32 = 2;
    pub const TRANSLATED: u32 = 4;
}

/// Flags on a namespace. One that is not listed belongs to another node.
pub mod namespace {
    pub const NODE: u32 = 1;
    /// Requests to a target start being followed here.
    pub const WATCHED: u32 = 2;
}

/// Flags on a port number, which spare most packets the hash look-ups.
pub mod port {
    pub const CLIENT: u32 = 1;
    pub const TARGET: u32 = 2;
    pub const VXLAN: u32 = 4;
    pub const GENEVE: u32 = 8;
}
