use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Headers;
use super::headers::Content;
use crate::net::{Direction, Family, Hook, Tuple};
use crate::netfilter::{ConntrackState, Verdict};
use crate::node::NetnsId;
use crate::text::{ChainName, Phrase, Redact, TableName, Term, Text, text};

/// One packet at one point.
#[derive(Clone, Debug, PartialEq, Redact)]
pub struct Event {
    pub time_ns: u64,
    pub netns: NetnsId,
    pub direction: Direction,
    pub point: Point,
    /// Interface indexes in `netns`, or zero.
    pub device: u32,
    pub input_device: u32,
    pub mark: u32,
    pub headers: Headers,
    /// The outer addresses, while the packet is inside a tunnel.
    pub tunnel: Option<Tuple>,
    /// That tunnel's IP protocol, unless it is UDP.
    pub tunnel_protocol: Option<u8>,
    /// Inside a tunnel, this is the outer packet's.
    pub conntrack: Option<Box<Tracking>>,
    /// It is a datagram of a flow that had been seen before. Only a watch of everything says so.
    pub is_under_way: bool,
}

impl Event {
    /// The client's end, as the headers have it here.
    pub fn client_end(&self) -> SocketAddr {
        let is_quoted = matches!(self.headers.content, Content::Error { .. });
        if (self.direction == Direction::Request) != is_quoted {
            self.headers.tuple.source
        } else {
            self.headers.tuple.destination
        }
    }

    /// The server's end, likewise.
    pub fn far_end(&self) -> SocketAddr {
        let Tuple {
            source,
            destination,
        } = self.headers.tuple;
        if self.client_end() == source {
            destination
        } else {
            source
        }
    }

    /// The flow before and after NAT in this namespace, as conntrack has it.
    pub fn translation(&self) -> Option<(Tuple, Tuple)> {
        let tracking = self.conntrack.as_ref().filter(|_| self.tunnel.is_none())?;
        let is_port_based = matches!(
            self.headers.content,
            Content::Datagram { .. } | Content::Segment { .. }
        );
        tracking
            .original
            .zip(tracking.reply)
            .filter(|_| is_port_based)
    }

    /// `None` for a packet that was made in its namespace, as a tunnel's outer one is.
    pub fn came_in_by(&self) -> Option<u32> {
        match self.point {
            Point::Receive => Some(self.device),
            _ => Some(self.input_device).filter(|index| *index != 0 && self.tunnel.is_none()),
        }
    }

    /// The addresses that the rules and routes here act on.
    pub fn outermost(&self) -> Tuple {
        self.tunnel.unwrap_or(self.headers.tuple)
    }

    pub fn loss(&self) -> Option<&Loss> {
        if let Point::Drop(loss) = &self.point {
            Some(loss)
        } else {
            None
        }
    }

    pub fn lost_to(&self, kind: LossKind) -> bool {
        self.loss().is_some_and(|loss| loss.kind() == kind)
    }
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Point {
    Transmit,
    Receive,
    Socket,
    Drop(Loss),
    HookEntered {
        family: Family,
        hook: Hook,
    },
    /// Only an older capture has this, or [`Self::BridgeForward`].
    HookAccepted {
        family: Family,
        hook: Hook,
    },
    Queue,
    Rule(RuleStep),
    LegacyTable {
        table: TableName,
    },
    ConntrackLookup,
    ConntrackConfirm,
    Nat,
    BridgeForward,
    BridgeFlood,
    /// One that `--functions` named was called with it.
    Function {
        name: Term,
    },
}

/// A rule that matched and gave a verdict.
#[derive(Clone, Debug, PartialEq, Redact)]
pub struct RuleStep {
    pub family: Family,
    pub table: TableName,
    pub base_chain: ChainName,
    /// `None` for the base chain's policy.
    pub handle: Option<u64>,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Redact)]
pub struct Tracking {
    pub state: ConntrackState,
    pub confirmed: bool,
    /// The two tuples, given only when the entry translates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Tuple>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply: Option<Tuple>,
}

/// The kernel's account of a drop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Redact)]
pub struct Loss {
    pub reason: Option<Term>,
    pub function: Option<Term>,
    pub route_device: u32,
    pub mark: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<super::DropNote>,
}

/// The drops that the analysis tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LossKind {
    Netfilter,
    NoSocket,
    SocketFull,
    ListenOverflow,
    OtherHost,
    NeighbourFailed,
    NeighbourRefused,
    NoRoute,
    NotForwarded,
    ReversePath,
    TrafficControlIn,
    TrafficControlOut,
    Xdp,
    /// A copy for a packet sniffer, or a segment that TCP already had.
    Harmless,
    Other,
}

impl Loss {
    /// Kernels with no drop reasons still name the function that runs tc's programs, and netkit
    /// never gives one.
    pub fn may_be_by_a_program(&self) -> bool {
        let runs_programs = [
            "__netif_receive_skb_core",
            "sch_handle_ingress",
            "__dev_queue_xmit",
            "sch_handle_egress",
            "netkit_xmit",
        ];
        let name = self.reason.as_deref().or(self.function.as_deref());
        matches!(
            self.kind(),
            LossKind::TrafficControlIn | LossKind::TrafficControlOut
        ) || name.is_some_and(|name| runs_programs.contains(&name))
    }
    /// Goes by the reason, or by the function where the kernel gives none.
    pub fn kind(&self) -> LossKind {
        let function = self.function.as_deref().unwrap_or_default();
        if matches!(
            function,
            "packet_rcv" | "tpacket_rcv" | "raw_rcv" | "rawv6_rcv" | "ping_rcv"
        ) {
            return LossKind::Harmless;
        }
        // It purges the rest of its queue if a new look-up begins meanwhile.
        if function == "neigh_invalidate" {
            return LossKind::NeighbourFailed;
        }
        match self.reason.as_deref().unwrap_or(function) {
            "NETFILTER_DROP" | "nf_hook_slow" | "nft_do_chain" | "nf_reinject"
            | "nfqnl_reinject" | "nfqnl_recv_verdict" | "nf_queue" => LossKind::Netfilter,
            "NO_SOCKET" | "__udp4_lib_rcv" | "__udp6_lib_rcv" | "udp_rcv" | "udpv6_rcv"
            | "tcp_v4_rcv" | "tcp_v6_rcv" => LossKind::NoSocket,
            "SOCKET_RCVBUFF" | "udp_queue_rcv_one_skb" | "udpv6_queue_rcv_one_skb" => {
                LossKind::SocketFull
            }
            "TCP_LISTEN_OVERFLOW" => LossKind::ListenOverflow,
            "OTHERHOST" | "ip_rcv_core" | "ip6_rcv_core" => LossKind::OtherHost,
            "NEIGH_FAILED" | "arp_error_report" | "ndisc_error_report" => LossKind::NeighbourFailed,
            "NEIGH_CREATEFAIL" | "ip_finish_output2" | "ip6_finish_output2" => {
                LossKind::NeighbourRefused
            }
            "IP_INNOROUTES" | "IP_OUTNOROUTES" | "ip6_pkt_drop" | "ip6_pkt_discard" => {
                LossKind::NoRoute
            }
            "IP_INADDRERRORS" | "ip_error" | "ip6_forward" => LossKind::NotForwarded,
            "IP_RPFILTER" => LossKind::ReversePath,
            "TC_INGRESS" => LossKind::TrafficControlIn,
            "TC_EGRESS" => LossKind::TrafficControlOut,
            "XDP" | "do_xdp_generic" | "netif_receive_generic_xdp" => LossKind::Xdp,
            "TCP_OLD_DATA"
            | "TCP_OLD_ACK"
            | "TCP_OLD_SEQUENCE"
            | "TCP_OFOMERGE"
            | "TCP_RESET"
            | "TCP_CLOSE"
            | "TCP_ABORT_ON_DATA"
            | "QUEUE_PURGE"
            | "SOCKET_CLOSE"
            | "PACKET_SOCK_ERROR"
            | "skb_queue_purge"
            | "sk_stream_kill_queues"
            | "udp_destruct_common" => LossKind::Harmless,
            _ => LossKind::Other,
        }
    }
}

impl Phrase for Loss {
    fn add_to(&self, text: &mut Text) {
        let account = match (&self.reason, &self.function) {
            (Some(reason), Some(function)) => text!("{reason} in {function}"),
            (Some(reason), None) => text!("{reason}"),
            (None, Some(function)) => text!("in {function}"),
            (None, None) => text!("no reason given"),
        };
        account.add_to(text);
    }
}
