//! What a program reports about one packet at one point.

use bytemuck::{Pod, Zeroable};

use crate::filter::Endpoint;

/// Room for a tunnel's headers, the inner ones and a DNS question.
pub const HEADERS_LEN: usize = 384;
pub const NAME_LEN: usize = 64;
pub const PROGRAM_WORDS_LEN: usize = 20;

/// Where a packet was seen. The meaning of [`Event::code`] and [`Event::detail`] follows each.
pub mod point {
    pub const TRANSMIT: u8 = 1;
    pub const RECEIVE: u8 = 2;
    /// `code` is the drop reason and `detail` the address of the code that dropped it. `table` has
    /// that function's name, where the kernel can give it, and `chain` starts with the words that
    /// a tc program may have left in the packet.
    pub const DROP: u8 = 3;
    pub const SOCKET: u8 = 4;
    pub const HOOK_ENTERED: u8 = 5;

    /// `code` is the verdict and `detail` the rule's handle, or zero for the chain's policy.
    pub const RULE: u8 = 6;
    pub const LEGACY_TABLE: u8 = 7;
    pub const CONNTRACK_LOOKUP: u8 = 8;
    pub const CONNTRACK_CONFIRM: u8 = 9;
    /// `code` is 0 where the source is rewritten and 1 where the destination is.
    pub const NAT: u8 = 10;

    pub const BRIDGE_FLOOD: u8 = 11;
    pub const QUEUE: u8 = 12;
    /// One that the operator chose. `detail` and `table` are as for a drop.
    pub const FUNCTION: u8 = 13;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Event {
    pub time_ns: u64,
    pub detail: u64,
    pub code: u32,
    pub netns: u32,
    pub device: u32,
    /// The device that it last came in on, or zero if it was made in this namespace.
    pub input_device: u32,
    /// The device that its route leads to, or zero before routing.
    pub route_device: u32,
    pub mark: u32,
    pub conntrack: Conntrack,
    /// How many bytes of `headers` are filled.
    pub captured: u16,
    /// Where in `headers` the followed packet starts: past zero, it is inside a tunnel.
    pub inner_offset: u16,
    pub point: u8,
    pub is_reply: u8,
    pub is_dns: u8,
    pub family: u8,
    pub hook: u32,
    /// Not zero for a datagram of a flow that had been seen before.
    pub is_under_way: u32,
    pub table: [u8; NAME_LEN],
    pub chain: [u8; NAME_LEN],
    /// The packet, from its outermost IP header on.
    pub headers: [u8; HEADERS_LEN],
}

/// The conntrack entry attached to the packet.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Conntrack {
    /// One more than the kernel's `ip_conntrack_info`, or zero with no entry.
    pub info: u32,
    /// The kernel's `IPS_*` bits.
    pub status: u32,
    /// Source, then destination. Set only if the status shows NAT.
    pub original: [Endpoint; 2],
    pub reply: [Endpoint; 2],
}

impl Conntrack {
    pub const ESTABLISHED: u32 = 1;
    pub const RELATED: u32 = 2;
    pub const NEW: u32 = 3;
    pub const ESTABLISHED_REPLY: u32 = 4;
    pub const RELATED_REPLY: u32 = 5;
    pub const UNTRACKED: u32 = 8;

    pub const CONFIRMED: u32 = 1 << 3;
    pub const SOURCE_NAT: u32 = 1 << 4;
    pub const DESTINATION_NAT: u32 = 1 << 5;
}
