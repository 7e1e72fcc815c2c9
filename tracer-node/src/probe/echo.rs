//! Don't-fragment echoes, which test a packet size without sending a server any payload.

use std::io;
use std::net::SocketAddr;

use bytes::BufMut;
use tokio::net::UdpSocket;
use tracer_model::net::ip_header_len;
use tracer_model::record::{Content, Headers, Response};

pub const SMALL_ECHO: u32 = 84;

/// `size` includes the IP header. The client's port is the echo's identifier.
pub async fn exchange(socket: &UdpSocket, client: SocketAddr, size: u32) -> io::Result<Response> {
    let mut echo = Vec::new();
    echo.put_u32(if client.is_ipv4() { 8 << 24 } else { 128 << 24 });
    echo.put_u16(client.port());
    echo.resize(
        size.max(SMALL_ECHO)
            .saturating_sub(ip_header_len(client.ip())) as usize,
        0,
    );
    // The kernel fills in ICMPv6's checksum, but not ICMP's.
    if client.is_ipv4() {
        let (sum, carried) = 0x0800u16.overflowing_add(client.port());
        echo[2..4].copy_from_slice(&(!(sum + u16::from(carried))).to_be_bytes());
    }
    socket.send(&echo).await?;
    loop {
        let reply = super::receive(socket).await?;
        // Only an IPv4 raw socket hands over the IP header.
        let is_ours = match client {
            SocketAddr::V4(_) => Headers::parse(&reply, false).is_some_and(|headers| {
                headers.content == Content::Echo
                    && headers.tuple.destination.port() == client.port()
            }),
            SocketAddr::V6(_) => reply.first() == Some(&129) && reply.get(4..6) == echo.get(4..6),
        };
        if is_ours {
            return Ok(Response::Replied);
        }
    }
}
