//! An exchange as the next node would know it: where its packets crossed this node's edge.

use std::net::{IpAddr, SocketAddr};

use tracer_model::net::{Direction, Protocol, Tuple};
use tracer_model::node::{Link, Node};
use tracer_model::record::{Content, Event, Point};
use tracer_model::text::{DnsName, InterfaceName, Mac};

use super::exchange::Exchange;
use super::fate::{Outcome, leaves_the_node};
use super::packet::Packet;
use super::unseen_steps::ipsec_peer;

/// What NAT leaves alone in a request. Two requests can share one, so addresses settle a match.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RequestId {
    /// A SYN, or a segment that is being sent again.
    Segment {
        sequence: u32,
    },
    Query {
        id: u16,
    },
    Datagram {
        id: u16,
        length: u32,
    },
    /// Stands in where one node could read a query's id and the other could not.
    From(SocketAddr),
}

#[derive(Clone, Debug)]
pub struct Visit {
    pub id: RequestId,
    pub protocol: Protocol,
    /// The name that it asks for.
    pub name: Option<DnsName>,
    pub client: SocketAddr,
    pub server: SocketAddr,
    pub backend: SocketAddr,
    pub started_ns: u64,
    /// The times of its hops count from this.
    pub first_seen_ns: u64,
    pub outcome: Outcome,
    pub is_lossy: bool,
    /// Its TCP connection opened. A watch does not record the segments after that.
    pub has_connected: bool,
    pub request_in: Option<Crossing>,
    pub request_out: Option<Crossing>,
    pub reply_in: Option<Crossing>,
    pub reply_out: Option<Crossing>,
}

#[derive(Clone, Debug)]
pub struct Crossing {
    pub time_ns: u64,
    pub tuple: Tuple,
    pub tunnel: Option<Tuple>,
    pub tunnel_protocol: Option<u8>,
    pub interface: InterfaceName,
    /// The device wraps or encrypts it in a way that nettrace cannot look through.
    pub is_opaque: bool,
    /// Where the main table sends it next, and whether only the default route does.
    pub gateway: Option<(IpAddr, bool)>,
    /// The tunnel device that wrapped it, and the MAC address that it gave the frame inside.
    pub tunnel_device: Option<(InterfaceName, Option<Mac>)>,
}

impl Exchange {
    pub fn id(&self) -> Option<RequestId> {
        let headers = &self.request()?.first().headers;
        match &headers.content {
            Content::Segment {
                sequence, payload, ..
            } if !self.is_midstream || *payload > 0 => Some(RequestId::Segment {
                sequence: *sequence,
            }),
            Content::Datagram { dns: Some(dns) } => Some(RequestId::Query { id: dns.id }),
            Content::Datagram { dns: None } if !self.is_midstream => Some(RequestId::Datagram {
                id: headers.id,
                length: headers.length,
            }),
            _ => None,
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = RequestId> {
        let source = self
            .request()
            .map(|request| request.first().headers.tuple.source);
        self.id().into_iter().chain(source.map(RequestId::From))
    }

    /// `None` if it never crossed the node's edge.
    pub fn visit(&self, node: &Node) -> Option<Visit> {
        let request_in = self.request().and_then(|request| way_in(request, node));
        let mut requests = self
            .going(Direction::Request)
            .filter(|one| !one.is_refusal());
        let request_out = requests.find_map(|request| way_out(request, node));
        let replies = || self.going(Direction::Reply);
        (request_in.is_some() || request_out.is_some()).then_some(Visit {
            id: self.id()?,
            protocol: self.protocol,
            name: self.question().map(|(name, _)| name.to_owned()),
            client: self.client,
            server: self.server,
            backend: self.backend(),
            started_ns: self.started_ns,
            first_seen_ns: self.packets.first()?.first().time_ns,
            outcome: self.fate(node).outcome,
            is_lossy: self.is_lossy,
            has_connected: !self.is_midstream
                && self.going(Direction::Request).any(|request| {
                    request.content().has_flag(Content::ACK) && !request.is_refusal()
                }),
            request_in,
            request_out,
            reply_in: replies().find_map(|reply| way_in(reply, node)),
            reply_out: replies().find_map(|reply| way_out(reply, node)),
        })
    }
}

impl Visit {
    /// What to look for on the next node.
    pub fn onward_ids(&self) -> impl Iterator<Item = RequestId> {
        let ids = self
            .request_out
            .iter()
            .map(|out| [self.id.clone(), RequestId::From(out.tuple.source)]);
        ids.flatten()
    }
}

impl RequestId {
    pub fn may_be(&self, other: &Self) -> bool {
        self == other
            || matches!(
                (self, other),
                (Self::Query { .. }, Self::Datagram { .. })
                    | (Self::Datagram { .. }, Self::Query { .. })
            )
    }
}

impl Crossing {
    /// The machine that the network is asked to take it to.
    pub fn addressee(&self) -> IpAddr {
        self.tunnel.unwrap_or(self.tuple).destination.ip()
    }
}

fn way_in(packet: &Packet, node: &Node) -> Option<Crossing> {
    let event = packet.first();
    // A NIC can leave the headers in a page, where the first program cannot read them.
    let link = node.link(
        event.netns,
        if event.point == Point::Receive {
            event.device
        } else {
            event.input_device
        },
    )?;
    let is_from_outside = link.pod.is_none()
        && !link.loopback
        && (event.netns == node.host.id || event.point == Point::Receive);
    is_from_outside.then(|| crossing(event, link))
}

fn way_out(packet: &Packet, node: &Node) -> Option<Crossing> {
    let event = Some(packet.last()).filter(|last| leaves_the_node(last, node))?;
    let here = node.namespace(event.netns)?;
    let mut devices = packet
        .seen_at(&Point::Transmit, here.id)
        .filter_map(|sent| here.link(sent.device));
    let tunnel_device = devices.find(|link| link.is_tunnel()).map(|link| {
        let destination = event.headers.tuple.destination.ip();
        let next_hop = here.route_to(destination).and_then(|route| route.gateway);
        let mac = link.peer_macs.get(&next_hop.unwrap_or(destination));
        (link.name.clone(), mac.cloned())
    });
    let route = here.route_to(event.outermost().destination.ip());
    let crossing = crossing(event, here.link(event.device)?);
    Some(Crossing {
        gateway: route.and_then(|route| Some((route.gateway?, route.is_default()))),
        tunnel_device,
        is_opaque: crossing.is_opaque || ipsec_peer(event, node).is_some(),
        ..crossing
    })
}

fn crossing(event: &Event, link: &Link) -> Crossing {
    Crossing {
        time_ns: event.time_ns,
        tuple: event.headers.tuple,
        tunnel: event.tunnel,
        tunnel_protocol: event.tunnel_protocol,
        interface: link.name.clone(),
        // Tailscale and OpenVPN carry packets from a tun device in user space.
        is_opaque: link.is_tunnel() || link.kind == "tun",
        gateway: None,
        tunnel_device: None,
    }
}
