//! Opens a probe's socket inside its source's namespace.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use super::Plan;
use crate::net::Protocol;

const TIMESTAMPS_OPTION_LEN: u32 = 12;
const TCPI_OPT_TIMESTAMPS: u8 = 1;

pub struct Opened {
    pub client: SocketAddr,
    pub(super) socket: Socket,
}

impl Opened {
    /// The outer error is nettrace's own trouble. The inner one is the network's answer: the
    /// source has no way to the server.
    pub fn for_plan(plan: &Plan) -> io::Result<io::Result<Self>> {
        plan.source.netns.enter(|| Self::open(plan))?
    }

    fn open(plan: &Plan) -> io::Result<io::Result<Self>> {
        let (domain, server) = (Domain::for_address(plan.server), plan.server);
        // Connecting a UDP socket sends nothing, and shows which address the kernel would use.
        let datagram = Socket::new(domain, Type::DGRAM.nonblocking(), None)?;
        let some_port = SocketAddr::new(server.ip(), server.port().max(1));
        if let Err(error) = datagram.connect(&some_port.into()) {
            return Ok(Err(error));
        }
        let mut client = local_address(&datagram)?;
        let socket = match plan.protocol {
            Protocol::Tcp => {
                let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
                socket.bind(&SocketAddr::new(client.ip(), 0).into())?;
                client = local_address(&socket)?;
                socket
            }
            // An echo takes the datagram socket's port as its identifier.
            Protocol::Icmp => {
                let protocol = i32::from(Protocol::Icmp.number(server.ip()));
                let socket = Socket::new(domain, Type::RAW.nonblocking(), Some(protocol.into()))?;
                socket.connect(&server.into())?;
                forbid_fragments(&socket, server.ip())?;
                socket
            }
            _ => datagram,
        };
        // Otherwise the kernel keeps all but "port unreachable" to itself.
        match server {
            SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?,
            SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?,
        }
        Ok(Ok(Self { client, socket }))
    }
}

/// Without the scope and flow label, which events do not have.
fn local_address(socket: &Socket) -> io::Result<SocketAddr> {
    let address = socket
        .local_addr()?
        .as_socket()
        .ok_or(io::ErrorKind::InvalidData)?;
    Ok(SocketAddr::new(address.ip(), address.port()))
}

pub fn ip_header_len(address: IpAddr) -> u32 {
    (if address.is_ipv4() {
        network_types::ip::Ipv4Hdr::LEN
    } else {
        network_types::ip::Ipv6Hdr::LEN
    }) as u32
}

fn forbid_fragments(socket: &Socket, server: IpAddr) -> io::Result<()> {
    let (level, name, value) = match server {
        IpAddr::V4(_) => (
            libc::IPPROTO_IP,
            libc::IP_MTU_DISCOVER,
            libc::IP_PMTUDISC_DO,
        ),
        IpAddr::V6(_) => (
            libc::IPPROTO_IPV6,
            libc::IPV6_MTU_DISCOVER,
            libc::IPV6_PMTUDISC_DO,
        ),
    };
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the pointer and length describe `value`, which outlives the call.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            (&raw const value).cast(),
            length,
        )
    };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}

/// The room for options and payload in one segment, as both ends agreed on it.
pub fn segment_room(stream: &impl AsRawFd) -> Option<u32> {
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: `tcp_info` is plain integers, and the kernel writes at most `length` bytes of it.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let result = libc::getsockopt(
            stream.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut length,
        );
        (result == 0).then_some(info)?
    };
    let options = if info.tcpi_options & TCPI_OPT_TIMESTAMPS != 0 {
        TIMESTAMPS_OPTION_LEN
    } else {
        0
    };
    Some(info.tcpi_snd_mss + options)
}
