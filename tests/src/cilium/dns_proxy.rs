//! The agent's DNS proxy, for IPv4. The pod's program marks a query, and TPROXY brings it here.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, TcpStream};
use std::os::fd::AsRawFd;
use std::thread;

use anyhow::Result;
use nix::sys::socket::sockopt::Ipv4OrigDstAddr;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrIn, recvmsg, setsockopt};
use socket2::{Domain, Protocol, Socket, Type};

use super::model::SharedModel;
use super::policy::{Action, Direction};
use crate::cluster::Lab;
use crate::dns::Code;
use crate::dns::wire::{Message, receive_framed, send_framed};
use crate::proxy::Mode;
use crate::server::{Server, bind, exchange};

/// The agent picks any free one.
pub const PORT: u16 = 43477;

pub fn start(lab: &Lab, model: &SharedModel) -> Result<[Server; 2]> {
    divert_marked_packets(lab)?;
    let listen = |kind| -> Result<Socket> {
        let socket = bind(&lab.node, (Ipv4Addr::LOCALHOST, PORT).into(), kind)?;
        socket.set_ip_transparent_v4(true)?;
        Ok(socket)
    };
    let (udp, tcp) = (listen(Type::DGRAM)?, listen(Type::STREAM)?);
    setsockopt(&udp, Ipv4OrigDstAddr, &true)?;
    tcp.listen(128)?;
    let (for_udp, for_tcp) = (model.clone(), model.clone());
    Ok([
        Server::start(&lab.node, udp, move |socket| {
            serve_datagram(socket, &for_udp)
        })?,
        Server::start(&lab.node, tcp, move |listener| {
            let (stream, model) = (listener.accept()?.0.into(), for_tcp.clone());
            thread::spawn(move || serve_connection(&stream, &model));
            Ok(())
        })?,
    ])
}

/// The rules are there whether or not a policy uses the proxy. Their comments identify them, and
/// so are Cilium's own.
fn divert_marked_packets(lab: &Lab) -> Result<()> {
    let mark = u32::from(PORT.swap_bytes()) << 16 | 0x200;
    let mut rules = String::from(
        ":CILIUM_PRE_mangle - [0:0]
         -A PREROUTING -m comment --comment \"cilium-feeder: CILIUM_PRE_mangle\" \
            -j CILIUM_PRE_mangle
         -A CILIUM_PRE_mangle ! -o lo -m socket --transparent -m comment \
            --comment \"cilium: any->pod redirect proxied traffic to host proxy\" \
            -j MARK --set-xmark 0x200/0xffffffff\n",
    );
    for protocol in ["tcp", "udp"] {
        rules += &format!(
            "-A CILIUM_PRE_mangle -p {protocol} -m mark --mark {mark:#x} -m comment \
             --comment \"cilium: TPROXY to host cilium-dns-egress proxy\" \
             -j TPROXY --on-port {PORT} --on-ip 127.0.0.1 --tproxy-mark 0x200/0xffffffff\n"
        );
    }
    lab.add_iptables(Mode::IptablesNft, "mangle", &rules)?;
    lab.node.configure(
        "rule add priority 9 fwmark 0x200/0xf00 lookup 2004
         route add local default dev lo table 2004",
    )
}

fn serve_datagram(socket: &Socket, model: &SharedModel) -> io::Result<()> {
    let (mut query, mut control) = ([0; 2048], nix::cmsg_space!(libc::sockaddr_in));
    let mut buffers = [IoSliceMut::new(&mut query)];
    let received = recvmsg::<SockaddrIn>(
        socket.as_raw_fd(),
        &mut buffers,
        Some(&mut control),
        MsgFlags::empty(),
    )?;
    let Some((client, ControlMessageOwned::Ipv4OrigDstAddr(server))) =
        received.address.zip(received.cmsgs()?.next())
    else {
        return Ok(());
    };
    let (client, server) = (SocketAddrV4::from(client), SockaddrIn::from(server).into());
    let (length, model) = (received.bytes, model.clone());
    thread::spawn(move || {
        let reply = answer(
            &model,
            (*client.ip()).into(),
            SocketAddr::V4(server),
            &query[..length],
        )?;
        send_as(server, client, &reply)
    });
    Ok(())
}

fn serve_connection(stream: &TcpStream, model: &SharedModel) -> io::Result<()> {
    let (client, server) = (stream.peer_addr()?.ip(), stream.local_addr()?);
    loop {
        send_framed(
            stream,
            &answer(model, client, server, &receive_framed(stream)?)?,
        )?;
    }
}

/// Through a raw socket, because a UDP socket on the server's address would attract queries.
fn send_as(server: SocketAddrV4, client: SocketAddrV4, reply: &[u8]) -> io::Result<()> {
    let socket = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::UDP))?;
    socket.set_ip_transparent_v4(true)?;
    socket.bind(&server.into())?;
    let header = [server.port(), client.port(), 8 + reply.len() as u16, 0].map(u16::to_be_bytes);
    (socket.send_to(&[header.as_flattened(), reply].concat(), &client.into())).map(drop)
}

fn answer(
    model: &SharedModel,
    client: IpAddr,
    server: SocketAddr,
    query: &[u8],
) -> io::Result<Vec<u8>> {
    let message = Message::parse(query).ok_or(io::ErrorKind::InvalidData)?;
    match admit(model, client, &message.name) {
        true => exchange(server, query),
        false => Ok(message.reply(Code::Refused, &[])),
    }
}

/// Also counts the query.
fn admit(model: &SharedModel, client: IpAddr, name: &str) -> bool {
    let mut model = model.lock();
    let Some(index) = model
        .endpoints
        .iter()
        .position(|one| one.pod.ip() == client)
    else {
        return false;
    };
    let rules = model.rules_on(&model.endpoints[index], Direction::Egress);
    let is_allowed = rules.iter().any(|(_, rule)| match rule.action {
        Action::AllowNames(patterns) => patterns.iter().any(|pattern| matches(pattern, name)),
        Action::Allow | Action::Deny => false,
    });
    let endpoint = &mut model.endpoints[index];
    endpoint.queries_forwarded += u64::from(is_allowed);
    endpoint.queries_denied += u64::from(!is_allowed);
    is_allowed
}

/// A star stands for one label, or alone for any name.
fn matches(pattern: &str, name: &str) -> bool {
    let (wanted, labels) = (pattern.split('.'), name.split('.'));
    let is_as_long = wanted.clone().count() == labels.clone().count();
    pattern == "*"
        || is_as_long
            && wanted
                .zip(labels)
                .all(|(one, label)| one == "*" || one == label)
}
