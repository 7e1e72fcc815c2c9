//! Where this kernel keeps the fields that the programs read.
//!
//! rustc emits no CO-RE relocations, so the loader reads byte offsets from BTF and passes them in.

use bytemuck::{Pod, Zeroable};

/// The offset of a field, or the index of an argument, that this kernel does not have.
pub const ABSENT: u32 = u32::MAX;

/// The programs call this as a helper, and the loader makes each call one of `bpf_rdonly_cast`.
pub const CAST_PLACEHOLDER: u32 = 0x6e74_6361;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Layout {
    pub skb_dev: u32,
    pub skb_sk: u32,
    pub skb_head: u32,
    pub skb_data: u32,
    pub skb_tail: u32,
    pub skb_network_header: u32,
    pub skb_protocol: u32,
    pub skb_paged_len: u32,
    pub skb_iif: u32,
    pub skb_mark: u32,
    pub skb_dst: u32,
    pub skb_nfct: u32,
    /// The five words that a tc program knows as `cb`.
    pub skb_program_words: u32,
    pub dst_dev: u32,
    pub dev_ifindex: u32,
    pub dev_net: u32,
    pub sk_net: u32,
    pub net_inum: u32,

    pub ct_status: u32,
    pub ct_original: u32,
    pub ct_reply: u32,
    pub tuple_source_port: u32,
    pub tuple_version: u32,
    pub tuple_destination: u32,
    pub tuple_destination_port: u32,
    pub tuple_protocol: u32,

    pub state_hook: u32,
    pub state_family: u32,
    pub state_net: u32,

    pub pktinfo_skb: u32,
    pub trace_basechain: u32,
    /// These three left `nft_traceinfo` for the argument list in Linux 6.4.
    pub trace_pkt: u32,
    pub trace_rule: u32,
    pub trace_verdict: u32,
    pub basechain_policy: u32,
    pub basechain_name: u32,
    pub basechain_table: u32,
    pub table_name: u32,
    /// In bits, as is the next: both are bit fields.
    pub table_family_bit: u32,
    pub rule_handle_bit: u32,
    pub legacy_table_name: u32,

    /// The id of a struct that starts with 64 plain bytes, or zero if the kernel cannot cast to it.
    pub bytes_type: u32,
    pub drop_reason_argument: u32,
    /// Not zero if the kernel can name a function for the programs, as it can from Linux 5.13.
    pub names_functions: u32,
    pub legacy_skb_argument: u32,
    pub legacy_table_argument: u32,
    pub socket: SocketLayout,

    /// Zero on x86-64.
    pub is_arm64: u32,
}

/// From the start of a `tcp_sock`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SocketLayout {
    pub family: u32,
    pub state: u32,
    pub protocol: u32,
    pub error: u32,
    /// Only a listener and the sockets that it has made have one.
    pub backlog: u32,
    /// Each of these three has the local end's, and then the peer's.
    pub ports: [u32; 2],
    pub ipv4: [u32; 2],
    pub ipv6: [u32; 2],
    pub timeouts: u32,
    pub first_unacknowledged: u32,
    pub next_to_send: u32,
    pub held_by_the_peer: u32,
    pub segments_received: u32,
    pub sent_at: u32,
    pub received_at: u32,
}
