//! The hop limit by which monitor mode, on any node, knows a probe.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use netlink_packet_core::{Emitable, Parseable};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::route::{RouteAttribute, RouteMessage, RouteMetric};
use socket2::Socket;
use tracer_model::net::MARKED_HOPS;

use crate::platform::{Connection, abi};

/// A source whose hop limit is less has that for a reason, which its probes must share.
const USUAL_HOPS: u32 = 64;

#[derive(Clone, Copy)]
pub struct Mark {
    server: IpAddr,
    own_hops: u32,
}

impl Mark {
    /// `routed` is a socket that is connected to `server`: only then does it have its link's limit.
    pub fn towards(server: IpAddr, routed: &Socket) -> io::Result<Self> {
        let own_hops = match server {
            IpAddr::V4(server) => hops_of_the_route(server)?.unwrap_or(routed.ttl_v4()?),
            IpAddr::V6(_) => routed.unicast_hops_v6()?,
        };
        Ok(Self { server, own_hops })
    }

    pub fn put_on(self, socket: &Socket) -> io::Result<()> {
        let marked = u32::from(*MARKED_HOPS.end());
        match self.server {
            _ if self.own_hops < USUAL_HOPS => Ok(()),
            IpAddr::V4(_) => socket.set_ttl_v4(marked),
            IpAddr::V6(_) => socket.set_unicast_hops_v6(marked),
        }
    }
}

/// No IPv4 socket reports this.
fn hops_of_the_route(server: Ipv4Addr) -> io::Result<Option<u32>> {
    let mut question = RouteMessage::default();
    question.header.address_family = AddressFamily::Inet;
    question.header.destination_prefix_length = 32;
    question.attributes = vec![RouteAttribute::Destination(server.into())];
    let mut bytes = vec![0; question.buffer_len()];
    question.emit(&mut bytes);
    // An application may have a route where nettrace's own user has none.
    let answers = Connection::open(abi::NETLINK_ROUTE)?.request(abi::RTM_GETROUTE, &bytes);
    let routes = answers.into_iter().flatten();
    let attributes = routes
        .filter_map(|answer| RouteMessage::parse(&answer.payload).ok())
        .flat_map(|route| route.attributes);
    let mut metrics = attributes.flat_map(|attribute| match attribute {
        RouteAttribute::Metrics(metrics) => metrics,
        _ => Vec::new(),
    });
    Ok(metrics.find_map(|metric| match metric {
        RouteMetric::Hoplimit(hops) => Some(hops),
        _ => None,
    }))
}
