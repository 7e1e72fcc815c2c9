//! Opens a probe's socket inside its source's namespace.

use std::io;
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Socket, Type};
use tracer_model::net::Protocol;
use tracer_model::record::{ProbeKind, Response};

use super::marking::Mark;
use super::{ProbePlan, failure, ports};

use crate::platform::{forbid_fragments, leave_half_open, receive_icmp_errors};

pub struct Opened {
    pub client: SocketAddr,
    pub(super) socket: Socket,
    /// Holds the port that is an echo's identifier, so that no other echo is given it.
    _port_holder: Option<Socket>,
}

/// The error is nettrace's own trouble. The response is the network's answer: the source has no
/// way to the server, or no port left.
type Opening<T> = io::Result<Result<T, Response>>;

impl Opened {
    /// Unless it `is_alone`, other probes are open, and may be what has taken the last port.
    pub fn for_plan(plan: &ProbePlan, is_alone: bool) -> Opening<Self> {
        // Read here, outside the namespace and as nettrace's own user.
        plan.source.application();
        let opened = plan.source.netns.enter(|| Self::open(plan, is_alone))??;
        Ok(opened.map_err(|response| match response {
            Response::NoPort(shortage) => ports::with_holders(*shortage, plan),
            other => other,
        }))
    }

    fn open(plan: &ProbePlan, is_alone: bool) -> Opening<Self> {
        let server = plan.server;
        // Connecting a UDP socket sends nothing, and shows which address the kernel would use.
        let datagram = new(plan, Type::DGRAM, 0)?;
        let some_port = SocketAddr::new(server.ip(), server.port().max(1)).into();
        let mut connected = datagram.connect(&some_port);
        if has_failed_with(&connected, libc::EAGAIN) {
            if is_alone && plan.protocol() == Protocol::Udp {
                return ports::shortage().map(Err);
            }
            ports::bind_outside_the_range(&datagram, unspecified_like(server.ip()))?;
            connected = datagram.connect(&some_port);
        }
        if let Err(error) = connected {
            return Ok(Err(failure(&error)));
        }
        let mut client = local_address(&datagram)?;
        let mark = Mark::towards(server.ip(), &datagram)?;
        let (socket, _port_holder) = match plan.protocol() {
            Protocol::Tcp => match bound_stream(plan, client.ip(), mark, is_alone)? {
                Ok(socket) => {
                    client = local_address(&socket)?;
                    (socket, None)
                }
                Err(response) => return Ok(Err(response)),
            },
            // An echo takes the datagram socket's port as its identifier.
            Protocol::Icmp => {
                let socket = new(plan, Type::RAW, Protocol::Icmp.number(server.ip()).into())?;
                socket.connect(&server.into())?;
                forbid_fragments(&socket, server.ip())?;
                (socket, Some(datagram))
            }
            _ => (datagram, None),
        };
        mark.put_on(&socket)?;
        socket.set_nonblocking(true)?;
        // Otherwise the kernel keeps all but "port unreachable" to itself. A connection that is
        // to carry data has to outlast such errors, as an application's does.
        if !plan.kind.is_a_dialogue() {
            receive_icmp_errors(&socket, server.ip())?;
        }
        Ok(Ok(Self {
            client,
            socket,
            _port_holder,
        }))
    }

    /// The client's end of a probe that has no socket.
    pub fn nowhere(plan: &ProbePlan) -> SocketAddr {
        SocketAddr::new(unspecified_like(plan.server.ip()), 0)
    }
}

fn new(plan: &ProbePlan, kind: Type, protocol: i32) -> io::Result<Socket> {
    let identity = &plan.source.application().identity;
    identity.socket(Domain::for_address(plan.server), kind, protocol)
}

fn bound_stream(plan: &ProbePlan, address: IpAddr, mark: Mark, is_alone: bool) -> Opening<Socket> {
    let socket = new(plan, Type::STREAM, 0)?;
    match socket.bind(&SocketAddr::new(address, 0).into()) {
        // The pod has lost its address since.
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
            return Ok(Err(failure(&error)));
        }
        // `bind` wants a port that nobody has. `connect` can share one with another destination.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            if is_alone && !could_connect(plan, mark)? {
                return ports::shortage().map(Err);
            }
            ports::bind_outside_the_range(&socket, address)?;
        }
        bound => bound?,
    }
    if plan.kind == ProbeKind::Connection {
        leave_half_open(&socket)?;
    }
    Ok(Ok(socket))
}

/// Whether `connect` finds a port. The one SYN that this may send is never acknowledged.
fn could_connect(plan: &ProbePlan, mark: Mark) -> io::Result<bool> {
    let socket = new(plan, Type::STREAM, 0)?;
    mark.put_on(&socket)?;
    leave_half_open(&socket)?;
    socket.set_nonblocking(true)?;
    let begun = socket.connect(&plan.server.into());
    Ok(!has_failed_with(&begun, libc::EADDRNOTAVAIL))
}

fn has_failed_with(outcome: &io::Result<()>, errno: i32) -> bool {
    (outcome.as_ref()).is_err_and(|error| error.raw_os_error() == Some(errno))
}

fn unspecified_like(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => [0u8; 4].into(),
        IpAddr::V6(_) => [0u8; 16].into(),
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
