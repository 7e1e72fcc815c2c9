//! Lists the sockets of the calling thread's namespace.

use std::io;
use std::net::SocketAddr;

use netlink_packet_core::{Emitable, Parseable};
use netlink_packet_sock_diag::SOCK_DIAG_BY_FAMILY;
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{
    ExtensionFlags, InetRequest, InetResponse, SocketId, StateFlags,
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use tracer_model::net::Protocol;
use tracer_model::node::Socket;

use crate::platform::PortUser;
use crate::platform::netlink::Connection;

/// TCP's listeners, or every UDP socket.
pub fn sockets(protocol: Protocol) -> io::Result<Vec<Socket>> {
    let states = match protocol {
        Protocol::Tcp => StateFlags::LISTEN,
        _ => StateFlags::all(),
    };
    dump(protocol, states, |response| {
        from_response(protocol, response)
    })
}

pub fn port_users(protocol: Protocol) -> io::Result<Vec<PortUser>> {
    dump(protocol, StateFlags::all(), |response| {
        let Socket { local, peer, .. } = from_response(protocol, response);
        PortUser {
            port: local.port(),
            peer,
            state: response.header.state,
            inode: response.header.inode,
        }
    })
}

fn dump<T>(
    protocol: Protocol,
    states: StateFlags,
    keep: impl Fn(&InetResponse) -> T,
) -> io::Result<Vec<T>> {
    let connection = Connection::open(NETLINK_SOCK_DIAG)?;
    let mut sockets = Vec::new();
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
            let response = InetResponse::parse(&message.payload[..]).map_err(io::Error::other)?;
            sockets.push(keep(&response));
        }
    }
    Ok(sockets)
}

fn from_response(protocol: Protocol, response: &InetResponse) -> Socket {
    let (header, id) = (&response.header, &response.header.socket_id);
    let peer = SocketAddr::new(id.destination_address.to_canonical(), id.destination_port);
    let mut socket = Socket {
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
