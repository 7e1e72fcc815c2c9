//! The packets that nettrace sent itself, and what their sockets got back.

use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::net::Protocol;
use crate::node::NetnsId;

pub type ProbeId = u32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub id: ProbeId,
    pub time_ns: u64,
    pub role: Role,
    /// The pod or node that it was sent from.
    pub source: String,
    pub netns: NetnsId,
    /// nettrace chose the source; the operator did not.
    pub picked: bool,
    /// The source's resolv.conf has the cluster's search list.
    pub in_cluster_domain: bool,
    pub protocol: Protocol,
    pub client: SocketAddr,
    pub server: SocketAddr,
    pub query: Option<Query>,
    /// An echo's length, with its IP header.
    pub size: Option<u32>,
}

/// Why a probe was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    /// Absolute, with its final dot.
    pub name: String,
    /// AAAA rather than A.
    pub ipv6: bool,
    /// What the answer says is judged too, and not only that one came.
    pub strict: bool,
}

impl Query {
    pub fn any_answer_will_do(name: String) -> Self {
        Self {
            name,
            ipv6: false,
            strict: false,
        }
    }

    pub fn record_type(&self) -> &'static str {
        if self.ipv6 { "AAAA" } else { "A" }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
        detail: String,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
