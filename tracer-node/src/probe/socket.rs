//! Opens a probe's socket inside its source's namespace.

use std::io;
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};
use tracer_model::net::Protocol;

use super::ProbePlan;
use crate::platform::{forbid_fragments, leave_half_open, receive_icmp_errors};

pub struct Opened {
    pub client: SocketAddr,
    pub(super) socket: Socket,
    /// Holds the port that is an echo's identifier, so that no other echo is given it.
    _port_holder: Option<Socket>,
}

impl Opened {
    /// The outer error is nettrace's own trouble. The inner one is the network's answer: the
    /// source has no way to the server.
    pub fn for_plan(plan: &ProbePlan) -> io::Result<io::Result<Self>> {
        plan.source.netns.enter(|| Self::open(plan))?
    }

    fn open(plan: &ProbePlan) -> io::Result<io::Result<Self>> {
        let (domain, server) = (Domain::for_address(plan.server), plan.server);
        // Connecting a UDP socket sends nothing, and shows which address the kernel would use.
        let datagram = Socket::new(domain, Type::DGRAM, None)?;
        let some_port = SocketAddr::new(server.ip(), server.port().max(1));
        if let Err(error) = datagram.connect(&some_port.into()) {
            return Ok(Err(error));
        }
        let mut client = local_address(&datagram)?;
        let (socket, _port_holder) = match plan.protocol() {
            Protocol::Tcp => {
                let socket = Socket::new(domain, Type::STREAM, None)?;
                match socket.bind(&SocketAddr::new(client.ip(), 0).into()) {
                    // The pod has lost its address since.
                    Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                        return Ok(Err(error));
                    }
                    bound => bound?,
                }
                if plan.kind.query().is_none() {
                    leave_half_open(&socket)?;
                }
                client = local_address(&socket)?;
                (socket, None)
            }
            // An echo takes the datagram socket's port as its identifier.
            Protocol::Icmp => {
                let protocol = i32::from(Protocol::Icmp.number(server.ip()));
                let socket = Socket::new(domain, Type::RAW, Some(protocol.into()))?;
                socket.connect(&server.into())?;
                forbid_fragments(&socket, server.ip())?;
                (socket, Some(datagram))
            }
            _ => (datagram, None),
        };
        socket.set_nonblocking(true)?;
        // Otherwise the kernel keeps all but "port unreachable" to itself.
        receive_icmp_errors(&socket, server.ip())?;
        Ok(Ok(Self {
            client,
            socket,
            _port_holder,
        }))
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
