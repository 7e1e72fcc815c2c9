//! Stub resolvers: the ordinary clients that tell whether a fault is real.

use std::fs;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::{Context, Result, ensure};
use socket2::Type;

use super::wire::{Message, query, receive_framed, send_framed};
use super::{API_NAME, Code, PORT};
use crate::host::Host;
use crate::machine::patience;
use crate::plan::Family;
use crate::proxy::Protocol;
use crate::server::{bind, connect, exchange};

/// Resolves as glibc does: by `client`'s resolv.conf, on a connected socket for each query.
pub fn resolve(client: &Host, name: &str, protocol: Protocol) -> Result<IpAddr> {
    client.enter(|| {
        let config = fs::read_to_string("/etc/resolv.conf")?;
        let setting = |key| config.lines().find_map(|line| line.strip_prefix(key));
        let server: IpAddr = setting("nameserver ").context("no nameserver")?.parse()?;
        // Every name in the lab has fewer dots than a pod's ndots, so the search list comes first.
        let suffixes = setting("search ").unwrap_or_default().split_whitespace();
        let searched = suffixes.map(|suffix| format!("{name}.{suffix}"));
        for candidate in searched.chain([name.to_owned()]) {
            let query = query(&candidate, Family::of(client.ip()));
            let reply = ask(SocketAddr::new(server, PORT), &query, protocol)?;
            let reply = Message::parse(&reply).context("a malformed reply")?;
            if !reply.has_code(Code::NoSuchName) {
                return reply.address().context("the server gave no address");
            }
        }
        anyhow::bail!("{name} does not exist")
    })
}

fn ask(server: SocketAddr, query: &[u8], protocol: Protocol) -> std::io::Result<Vec<u8>> {
    if protocol == Protocol::Udp {
        return exchange(server, query);
    }
    let stream = connect(server)?;
    send_framed(&stream, query)?;
    receive_framed(&stream)
}

/// Keeps one unconnected socket, as musl and many proxies do, so its queries are all one flow.
pub struct LongLivedClient {
    socket: UdpSocket,
    server: SocketAddr,
}

impl LongLivedClient {
    pub fn open(client: &Host, server: IpAddr) -> Result<Self> {
        let any = SocketAddr::new(Family::of(server).any(), 0);
        let socket = UdpSocket::from(bind(client, any, Type::DGRAM)?);
        socket.set_read_timeout(Some(patience()))?;
        Ok(Self {
            socket,
            server: SocketAddr::new(server, PORT),
        })
    }

    /// Fails unless this very query is answered, from the address that was asked.
    pub fn resolve(&self) -> Result<()> {
        let query = query(API_NAME, Family::of(self.server.ip()));
        self.socket.send_to(&query, self.server)?;
        let mut reply = [0; 512];
        loop {
            let (_, sender) = self.socket.recv_from(&mut reply)?;
            if reply[..2] == query[..2] {
                ensure!(sender == self.server, "the reply came from {sender}");
                return Ok(());
            }
        }
    }
}
