//! What was seen of a packet.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::is_default;
use crate::net::{Direction, Family, Hook, Protocol, Tuple};
use crate::netfilter::Verdict;
use crate::node::NetnsId;
use crate::record::{
    Content, DnsSummary, Event, Headers, IcmpError, Loss, Mishap, Point, RuleStep, SocketNews,
    Tracking,
};
use crate::text::{ChainName, DnsName, TableName, Term};

encoded_as! {
    struct DnsSummary {
        id: u16,
        code: Option<u16>,
        question: Option<Arc<(DnsName, Term)>>,
        #[serde(default, skip_serializing_if = "is_default")]
        is_odd: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        is_emptied: bool,
    }

    struct Event {
        time_ns: u64,
        netns: NetnsId,
        direction: Direction,
        point: Point,
        device: u32,
        input_device: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        mark: u32,
        headers: Headers,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tunnel: Option<Tuple>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tunnel_protocol: Option<u8>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        conntrack: Option<Box<Tracking>>,
        #[serde(default, skip_serializing_if = "is_default")]
        is_under_way: bool,
    }

    struct SocketNews {
        time_ns: u64,
        netns: NetnsId,
        client: SocketAddr,
        server: SocketAddr,
        is_the_servers: bool,
        mishap: Mishap,
    }

    #[serde(rename_all = "snake_case")]
    enum Mishap {
        GaveUp,
        Resent { times: u8, unacknowledged: u32, is_peer_heard: bool },
        Reset { was_waiting: bool },
    }

    #[serde(rename_all = "snake_case")]
    enum Point {
        Transmit,
        Receive,
        Socket,
        Drop(Loss),
        HookEntered { family: Family, hook: Hook },
        HookAccepted { family: Family, hook: Hook },
        Queue,
        Rule(RuleStep),
        LegacyTable { table: TableName },
        ConntrackLookup,
        ConntrackConfirm,
        Nat,
        BridgeForward,
        BridgeFlood,
        Function { name: Term },
    }

    struct RuleStep {
        family: Family,
        table: TableName,
        base_chain: ChainName,
        handle: Option<u64>,
        verdict: Verdict,
    }

    struct Headers {
        protocol: Protocol,
        tuple: Tuple,
        length: u32,
        id: u16,
        #[serde(default, skip_serializing_if = "is_default")]
        fragment: bool,
        content: Content,
    }

    #[serde(rename_all = "snake_case")]
    enum Content {
        Datagram {
            dns: Option<DnsSummary>,
        },
        Segment {
            flags: u8,
            sequence: u32,
            #[serde(default, skip_serializing_if = "is_default")]
            acknowledged: u32,
            payload: u32,
        },
        Echo,
        Error {
            from: IpAddr,
            error: IcmpError,
        },
    }

    #[serde(rename_all = "snake_case")]
    enum IcmpError {
        NetworkUnreachable,
        HostUnreachable,
        PortUnreachable,
        Prohibited,
        TooBig,
        TimeExceeded,
        Other,
    }
}
