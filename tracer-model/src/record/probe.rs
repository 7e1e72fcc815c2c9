//! The packets that nettrace sent itself, and what their sockets got back.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::net::Protocol;
use crate::node::NetnsId;
use crate::text::{DnsName, HostName, Redact, Term};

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
    pub client: SocketAddr,
    pub server: SocketAddr,
}

/// What a probe sends. Each kind has one sender.
#[derive(Clone, Debug, PartialEq, Eq, Redact)]
pub enum ProbeKind {
    /// TCP's handshake, and nothing after it.
    Connection,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum RecordType {
    A,
    Aaaa,
}

impl ProbeKind {
    pub fn protocol(&self) -> Protocol {
        match self {
            Self::Connection => Protocol::Tcp,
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
        }
    }

    pub fn any_answer_will_do(name: DnsName) -> Self {
        Self {
            strict: false,
            ..Self::new(name, Ipv4Addr::UNSPECIFIED.into())
        }
    }
}

impl RecordType {
    pub fn name(self) -> &'static str {
        match self {
            Self::A => "A",
            Self::Aaaa => "AAAA",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::A => Self::Aaaa,
            Self::Aaaa => Self::A,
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
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Response {
    Dns(Answer),
    /// `largest_packet` is the most that this connection would put in one IP packet.
    Connected {
        largest_packet: Option<u32>,
    },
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
        !matches!(self, Self::Failed { .. } | Self::Silence)
    }

    pub fn largest_packet(&self) -> Option<u32> {
        match *self {
            Self::Connected { largest_packet } | Self::Dns(Answer { largest_packet, .. }) => {
                largest_packet
            }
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
pub struct Answer {
    pub code: u16,
    pub addresses: Vec<IpAddr>,
    pub truncated: bool,
    /// Over TCP, as in [`Response::Connected`].
    pub largest_packet: Option<u32>,
}

impl Answer {
    pub const NO_ERROR: u16 = 0;
    pub const NO_SUCH_NAME: u16 = 3;

    pub fn is_server_error(code: u16) -> bool {
        !matches!(code, Self::NO_ERROR | Self::NO_SUCH_NAME)
    }

    pub fn resolves(&self) -> bool {
        self.code == Self::NO_ERROR && (self.truncated || !self.addresses.is_empty())
    }
}

crate::net::display_as_serialized!(Role);
