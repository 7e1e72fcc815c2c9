//! TCP listeners and UDP sockets.

use std::io;
use std::net::{IpAddr, SocketAddr};

use netlink_packet_core::{Emitable, Parseable};
use netlink_packet_sock_diag::SOCK_DIAG_BY_FAMILY;
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{
    ExtensionFlags, InetRequest, InetResponse, SocketId, StateFlags,
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use serde::{Deserialize, Serialize};

use crate::net::Protocol;
use crate::netlink::Connection;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Socket {
    pub protocol: Protocol,
    pub local: SocketAddr,
    /// Where a UDP socket is connected to.
    pub peer: Option<SocketAddr>,
    pub ipv6_only: bool,
    /// Connections that wait for `accept`, or bytes that wait to be read.
    pub queued: u32,
    pub capacity: u32,
}

impl Socket {
    pub fn all() -> io::Result<Vec<Self>> {
        let connection = Connection::open(NETLINK_SOCK_DIAG)?;
        let mut sockets = Vec::new();
        for (protocol, states) in [
            (Protocol::Tcp, StateFlags::LISTEN),
            (Protocol::Udp, StateFlags::all()),
        ] {
            for (family, socket_id) in [
                (libc::AF_INET, SocketId::new_v4()),
                (libc::AF_INET6, SocketId::new_v6()),
            ] {
                let request = InetRequest {
                    family: family as u8,
                    protocol: protocol.number([0; 4].into()),
                    extensions: ExtensionFlags::SKMEMINFO,
                    states: StateFlags::from_bits_retain(states.bits()),
                    socket_id,
                };
                let mut bytes = vec![0; request.buffer_len()];
                request.emit(&mut bytes);
                for message in connection.dump(SOCK_DIAG_BY_FAMILY, &bytes)? {
                    let response =
                        InetResponse::parse(&message.payload[..]).map_err(io::Error::other)?;
                    sockets.push(Self::from_response(protocol, &response));
                }
            }
        }
        Ok(sockets)
    }

    /// Whether a packet for `address` on its port would reach it.
    pub fn takes(&self, address: IpAddr) -> bool {
        match self.local.ip() {
            IpAddr::V6(own) if own.is_unspecified() => address.is_ipv6() || !self.ipv6_only,
            IpAddr::V4(own) if own.is_unspecified() => address.is_ipv4(),
            own => own == address,
        }
    }

    fn from_response(protocol: Protocol, response: &InetResponse) -> Self {
        let (header, id) = (&response.header, &response.header.socket_id);
        let peer = SocketAddr::new(id.destination_address.to_canonical(), id.destination_port);
        let mut socket = Self {
            protocol,
            local: SocketAddr::new(id.source_address.to_canonical(), id.source_port),
            peer: (peer.port() != 0).then_some(peer),
            ipv6_only: false,
            queued: header.recv_queue,
            capacity: header.send_queue,
        };
        for attribute in &response.nlas {
            match attribute {
                Nla::SkV6Only(only) => socket.ipv6_only = *only,
                Nla::MemInfo(memory) if protocol == Protocol::Udp => {
                    socket.capacity = memory.receive_queue_max
                }
                _ => {}
            }
        }
        socket
    }
}
