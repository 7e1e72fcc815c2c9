//! The packets that nettrace sent itself, and what their sockets got back.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::dialogue::{Dialogue, Page};
use crate::answer::{Answer, RecordType};
use crate::net::Protocol;
use crate::node::NetnsId;
use crate::text::{DnsName, HostName, Label, Redact, Term};

pub type ProbeId = u32;

#[derive(Clone, Debug, Redact)]
pub struct Probe {
    pub id: ProbeId,
    /// The probe whose failure this one looks into.
    pub parent: Option<ProbeId>,
    pub time_ns: u64,
    pub role: Role,
    pub kind: ProbeKind,
    /// The pod or node that it was sent from.
    pub source: HostName,
    pub netns: NetnsId,
    /// nettrace chose the source; the operator did not.
    pub picked: bool,
    /// The source's resolv.conf has the cluster's search list.
    pub in_cluster_domain: bool,
    /// Whose socket it is.
    pub user: u32,
    /// It repeats an earlier probe, only to catch rare loss.
    pub is_a_repeat: bool,
    pub client: SocketAddr,
    pub server: SocketAddr,
}

/// What a probe sends. Each kind has one sender.
#[derive(Clone, Debug, PartialEq, Eq, Redact)]
pub enum ProbeKind {
    /// TCP's handshake, and nothing after it.
    Connection,
    /// Opened in full and kept for a moment, so that a proxy makes its own. Nothing is written.
    HeldConnection,
    /// One GET, after a TLS handshake if the page asks for one.
    Get(Page),
    /// An empty one.
    Datagram,
    Query(Query),
    /// `size` counts the IP header.
    Echo {
        size: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Redact)]
pub struct Query {
    /// Absolute, with its final dot.
    pub name: DnsName,
    pub record_type: RecordType,
    pub protocol: Protocol,
    /// Given as it is sent. It tells apart the queries that share a socket.
    pub id: Option<u16>,
    /// What the answer says is judged too, and not only that one came.
    pub strict: bool,
    /// It offers room for an answer of more than 512 bytes.
    pub edns: bool,
}

impl ProbeKind {
    pub fn protocol(&self) -> Protocol {
        match self {
            Self::Connection | Self::HeldConnection | Self::Get(_) => Protocol::Tcp,
            Self::Datagram => Protocol::Udp,
            Self::Query(query) => query.protocol,
            Self::Echo { .. } => Protocol::Icmp,
        }
    }

    pub fn query(&self) -> Option<&Query> {
        match self {
            Self::Query(query) => Some(query),
            _ => None,
        }
    }

    /// The connection is opened in full, and its response is a [`Dialogue`].
    pub fn is_a_dialogue(&self) -> bool {
        matches!(self, Self::HeldConnection | Self::Get(_))
    }

    pub fn echo_size(&self) -> Option<u32> {
        match *self {
            Self::Echo { size } => Some(size),
            _ => None,
        }
    }
}

impl Query {
    /// Over UDP, for addresses of the same family as `server`'s.
    pub fn new(name: DnsName, server: IpAddr) -> Self {
        Self {
            name,
            record_type: match server {
                IpAddr::V4(_) => RecordType::A,
                IpAddr::V6(_) => RecordType::Aaaa,
            },
            protocol: Protocol::Udp,
            id: None,
            strict: true,
            edns: false,
        }
    }

    pub fn any_answer_will_do(name: DnsName) -> Self {
        Self {
            strict: false,
            ..Self::new(name, Ipv4Addr::UNSPECIFIED.into())
        }
    }
}

/// Why a probe was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Redact)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// What the operator asked for.
    Main,
    /// To one endpoint, around the Service.
    Endpoint,
    /// An echo that tests how large a packet passes.
    Size,
    /// A probe that failed from a pod, repeated from the node.
    FromNode,
    /// A cluster name, asked of the DNS Service.
    ClusterDns,
    /// The name as typed, where a search suffix got the answer.
    AbsoluteName,
    /// From the DNS pod to its own resolver.
    Upstream,
    /// From the DNS pod to the API server.
    ApiServer,
    /// What failed from a picked pod, again from that pod and from another.
    Comparison,
    /// From a pod to something else outside the cluster, to learn whether its address is answered.
    WayBack,
    /// To a backend that its Service no longer lists here, and that a flow is still pinned to.
    FormerEndpoint,
    /// To a nameserver that the look-up did not come to.
    SpareNameserver,
    /// A and AAAA again, where only one of them was answered.
    EachType,
    /// The DNS Service's address in reverse, whose answer shows the zone that it serves.
    Zone,
    /// A handshake with a slow DNS server, which its kernel answers at once.
    RoundTrip,
    /// A handshake under an identity that the pod's proxy may have, to learn if that gets past it.
    PastTheProxy,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Response {
    Dns(Answer),
    /// `largest_packet` is the most that this connection would put in one IP packet.
    Connected {
        largest_packet: Option<u32>,
    },
    Dialogue(Box<Dialogue>),
    /// The kernel had no local port to give it.
    NoPort(Box<PortShortage>),
    /// An echo reply, or a datagram that is not DNS.
    Replied,
    /// The connection opened, but what came back was no DNS answer.
    Garbled {
        detail: Term,
    },
    /// The socket call failed with this `errno`.
    Failed {
        errno: i32,
    },
    Silence,
}

impl Response {
    /// The server was reached and its reply came back, whatever it said.
    pub fn is_reply(&self) -> bool {
        !matches!(self, Self::Failed { .. } | Self::NoPort(_) | Self::Silence)
    }

    pub fn largest_packet(&self) -> Option<u32> {
        match *self {
            Self::Connected { largest_packet } | Self::Dns(Answer { largest_packet, .. }) => {
                largest_packet
            }
            _ => None,
        }
    }

    pub fn dialogue(&self) -> Option<&Dialogue> {
        match self {
            Self::Dialogue(dialogue) => Some(dialogue),
            _ => None,
        }
    }

    pub fn answer(&self) -> Option<&Answer> {
        if let Self::Dns(answer) = self {
            Some(answer)
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct PortShortage {
    /// `ip_local_port_range`
    pub range: (u16, u16),
    /// The largest groups of the sockets that have those ports.
    pub holders: Vec<PortHolder>,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct PortHolder {
    pub sockets: u32,
    /// As `ss` prints it.
    pub state: Term,
    pub peer: Option<SocketAddr>,
    pub program: Option<Label>,
}

crate::net::display_as_serialized!(Role);
