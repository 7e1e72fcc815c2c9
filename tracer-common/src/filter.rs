//! What tells the programs which packets to follow.

use bytemuck::{Pod, Zeroable};

pub const MAX_NAMESPACES: u32 = 4096;
pub const MAX_TARGETS: u32 = 2048;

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
    /// Its client's port before any SNAT, by which it is sampled.
    pub ticket: u32,
    /// The namespace that holds the request and the reply, for packets that no longer say.
    pub received_in: [u32; 2],
}

impl Flow {
    pub const DNS: u32 = 1;
    /// nettrace's own: every TCP segment is reported, and none is skipped by sampling.
    pub const PROBE: u32 = 2;
    pub const TRANSLATED: u32 = 4;
    /// Its packets all carry the target's port, so its client's need not be flagged. A long watch
    /// would otherwise flag every ephemeral port, and unrelated traffic would pay for that.
    pub const KEEPS_ITS_PORT: u32 = 8;
    /// A watch of everything knows its packets without their ports.
    pub const NEEDS_NO_PORT: u32 = 16;
    /// Its source was opening many, so it is among the first to be sampled.
    pub const OF_A_CROWD: u32 = 32;
}

/// Flags on a namespace. One that is not listed belongs to another node.
pub mod namespace {
    pub const NODE: u32 = 1;
    /// Requests to a target start being followed here.
    pub const WATCHED: u32 = 2;
    /// Each connection that is opened from here is followed as a probe is, whatever it is to.
    pub const PROXYING: u32 = 4;
}

pub type PortFlags = [u8; 1 << 16];

/// Flags on a port number, which spare most packets the hash look-ups.
pub mod port {
    pub const TARGET: u8 = 2;
    pub const VXLAN: u8 = 4;
    pub const GENEVE: u8 = 8;

    /// In network order, as a packet has it.
    #[inline(always)]
    pub const fn index(port: u16) -> u16 {
        port.to_be()
    }

    /// A followed client has this port, in TCP or else in UDP or ICMP.
    #[inline(always)]
    pub const fn client(protocol: u8) -> u8 {
        if protocol == 6 { 16 } else { 1 }
    }
}

/// What the programs count instead of reporting.
pub mod counter {
    /// Events for which the ring or the table of flows had no room.
    pub const LOST: u32 = 0;
    /// Dropped packets whose ports could not be read.
    pub const UNREAD: u32 = 1;
    /// Events of exchanges outside the sample.
    pub const SKIPPED: u32 = 2;
    /// Flows that were not followed, because their source opened too many.
    pub const TURNED_AWAY: u32 = 3;
    pub const COUNT: u32 = 4;
}

/// True for one ticket in two to the power `halvings`, and then for any smaller `halvings` too.
#[inline(always)]
pub const fn is_sampled(ticket: u16, halvings: u32) -> bool {
    // The multiplier spreads tickets that count up or share their low bits.
    (ticket.wrapping_mul(40503) as u32) < (1 << 16) >> (halvings & 15)
}
