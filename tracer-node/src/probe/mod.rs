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
use tokio::net::{TcpSocket, UdpSocket};
use tracer_model::net::{Protocol, ip_header_len};
use tracer_model::node::ResolvConf;
use tracer_model::record::{Query, Response, Role};

use crate::host::Netns;

/// Where probes start.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub netns: Netns,
    pub resolv_conf: Option<ResolvConf>,
    pub picked: bool,
}

#[derive(Clone)]
pub struct Plan {
    pub role: Role,
    pub source: Source,
    pub protocol: Protocol,
    pub server: SocketAddr,
    pub query: Option<Query>,
    pub size: Option<u32>,
    pub timeout: Duration,
}

impl Opened {
    /// Sends the probe and waits for its reply, for as long as the caller cares to.
    pub async fn run(self, plan: Plan) -> Response {
        let outcome = match plan.protocol {
            Protocol::Tcp => self.over_tcp(&plan).await,
            _ => self.in_a_datagram(&plan).await,
        };
        outcome.unwrap_or_else(|error| Response::Failed {
            errno: error.raw_os_error().unwrap_or(libc::EIO),
        })
    }

    async fn over_tcp(self, plan: &Plan) -> io::Result<Response> {
        let stream = TcpSocket::from_std_stream(self.socket.into())
            .connect(plan.server)
            .await?;
        let headers = ip_header_len(plan.server.ip()) + network_types::tcp::TcpHdr::LEN as u32;
        let largest_packet = crate::platform::segment_room(&stream).map(|room| room + headers);
        match &plan.query {
            Some(query) => dns::over_tcp(stream, query, largest_packet).await,
            // Dropping the stream resets it, before the server's program hears of it.
            None => Ok(Response::Connected { largest_packet }),
        }
    }

    async fn in_a_datagram(self, plan: &Plan) -> io::Result<Response> {
        let socket = UdpSocket::from_std(self.socket.into())?;
        match (&plan.query, plan.size) {
            (Some(query), _) => dns::over_udp(&socket, query).await,
            (None, Some(size)) => echo::exchange(&socket, self.client, size).await,
            (None, None) => {
                socket.send(&[]).await?;
                receive(&socket).await.map(|_| Response::Replied)
            }
        }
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
