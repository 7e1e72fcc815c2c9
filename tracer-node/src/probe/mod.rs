//! The packets that nettrace sends. Each probe has a socket of its own, made in the source's
//! namespace, so that its address is known before anything is sent.

mod dns;
mod echo;
mod socket;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

pub use dns::check_name;
pub use echo::SMALL_ECHO;
pub use socket::Opened;
use tokio::io::Interest;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tracer_model::net::{Protocol, ip_header_len};
use tracer_model::node::ResolvConf;
use tracer_model::record::{ProbeId, ProbeKind, Query, Response, Role};
use tracer_model::text::HostName;

use crate::host::Netns;

/// Where probes start.
#[derive(Clone)]
pub struct Source {
    pub name: HostName,
    pub netns: Netns,
    pub resolv_conf: Option<ResolvConf>,
    pub picked: bool,
}

#[derive(Clone)]
pub struct ProbePlan {
    pub role: Role,
    /// The probe whose failure this one looks into.
    pub parent: Option<ProbeId>,
    pub source: Source,
    pub kind: ProbeKind,
    pub server: SocketAddr,
    pub timeout: Duration,
}

impl ProbePlan {
    pub fn protocol(&self) -> Protocol {
        self.kind.protocol()
    }

    /// The same plan, with its query changed if it has one.
    pub fn with_query(&self, change: impl FnOnce(&mut Query)) -> Self {
        let mut plan = self.clone();
        if let ProbeKind::Query(query) = &mut plan.kind {
            change(query);
        }
        plan
    }
}

impl Opened {
    /// Sends the probe and waits for its reply, for as long as the caller cares to.
    pub async fn run(self, plan: ProbePlan) -> Response {
        let outcome = match &plan.kind {
            ProbeKind::Connection => self.connection(plan.server).await,
            ProbeKind::Datagram => self.datagram().await,
            ProbeKind::Query(query) => self.query(query, plan.server).await,
            ProbeKind::Echo { size } => self.echo(*size).await,
        };
        outcome.unwrap_or_else(|error| Response::Failed {
            errno: error.raw_os_error().unwrap_or(libc::EIO),
        })
    }

    /// Dropping the stream resets it, before the server's program hears of it.
    async fn connection(self, server: SocketAddr) -> io::Result<Response> {
        let (_, largest_packet) = self.connect(server).await?;
        Ok(Response::Connected { largest_packet })
    }

    async fn datagram(self) -> io::Result<Response> {
        let socket = UdpSocket::from_std(self.socket.into())?;
        socket.send(&[]).await?;
        receive(&socket).await.map(|_| Response::Replied)
    }

    async fn query(self, query: &Query, server: SocketAddr) -> io::Result<Response> {
        if query.protocol == Protocol::Tcp {
            let (stream, largest_packet) = self.connect(server).await?;
            return dns::over_tcp(stream, query, largest_packet).await;
        }
        dns::over_udp(&UdpSocket::from_std(self.socket.into())?, query).await
    }

    async fn echo(self, size: u32) -> io::Result<Response> {
        echo::exchange(&UdpSocket::from_std(self.socket.into())?, self.client, size).await
    }

    /// Also gives the most that the connection would put in one IP packet.
    async fn connect(self, server: SocketAddr) -> io::Result<(TcpStream, Option<u32>)> {
        let stream = TcpSocket::from_std_stream(self.socket.into())
            .connect(server)
            .await?;
        let headers = ip_header_len(server.ip()) + network_types::tcp::TcpHdr::LEN as u32;
        let largest_packet = crate::platform::segment_room(&stream).map(|room| room + headers);
        Ok((stream, largest_packet))
    }
}

/// The start of the next datagram, or the ICMP error that came instead.
async fn receive(socket: &UdpSocket) -> io::Result<Vec<u8>> {
    let mut datagram = vec![0; 4096];
    let read = || {
        socket.take_error()?.map_or_else(
            || nix::unistd::read(socket, &mut datagram).map_err(io::Error::from),
            Err,
        )
    };
    let length = socket
        .async_io(Interest::READABLE | Interest::ERROR, read)
        .await?;
    datagram.truncate(length);
    Ok(datagram)
}
