//! The packets that nettrace sends. A probe's socket is made in its source's namespace and as its
//! application, so that its address is known before anything is sent.

mod certificate;
mod dns;
mod echo;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod marking;
mod ports;
mod socket;
mod source;
mod web;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use dns::{check_name, reverse_name};
pub use echo::SMALL_ECHO;
pub use socket::Opened;
pub use source::Source;
use tokio::io::Interest;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tracer_model::net::{Protocol, ip_header_len};
use tracer_model::record::{Dialogue, ProbeId, ProbeKind, Query, Response, Role};
pub use web::Get;

#[derive(Clone)]
pub struct ProbePlan {
    pub role: Role,
    /// The probe whose failure this one looks into.
    pub parent: Option<ProbeId>,
    pub source: Source,
    pub kind: ProbeKind,
    pub server: SocketAddr,
    /// For a GET, this is for each of its stages.
    pub timeout: Duration,
    /// What a GET sends, which is more than its kind may record.
    pub get: Option<Arc<Get>>,
    /// A query that leaves from the socket of the plan before it.
    pub joins_the_last: bool,
    pub is_a_repeat: bool,
}

/// What a probe's socket has got.
pub struct News {
    pub probe: ProbeId,
    pub response: Response,
    pub time_ns: u64,
    /// Otherwise it is how far a dialogue has come, and more follows.
    pub is_final: bool,
}

impl ProbePlan {
    pub fn new(
        role: Role,
        source: &Source,
        kind: ProbeKind,
        server: SocketAddr,
        timeout: Duration,
    ) -> Self {
        Self {
            role,
            parent: None,
            source: source.clone(),
            kind,
            server,
            timeout,
            get: None,
            joins_the_last: false,
            is_a_repeat: false,
        }
    }

    pub fn protocol(&self) -> Protocol {
        self.kind.protocol()
    }

    /// Sends it with nothing recorded, and waits out its time-out at most.
    pub async fn send_untraced(self) -> io::Result<Response> {
        let socket = match Opened::for_plan(&self, false)? {
            Ok(socket) => socket,
            Err(response) => return Ok(response),
        };
        let ((sender, mut news), timeout) = (unbounded_channel(), self.timeout);
        let _ = tokio::time::timeout(timeout, socket.run(vec![(0, self)], sender)).await;
        Ok(news
            .try_recv()
            .map_or(Response::Silence, |news| news.response))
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
    /// Sends the probes, and waits for their replies for as long as the caller cares to. Only
    /// queries over UDP come several to a socket.
    pub async fn run(self, probes: Vec<(ProbeId, ProbePlan)>, news: UnboundedSender<News>) {
        let tell = |probe, response, is_final| {
            // The caller may have stopped listening.
            let _ = news.send(News {
                probe,
                response,
                time_ns: crate::kernel::now_ns(),
                is_final,
            });
        };
        let Some((id, plan)) = probes.first() else {
            return;
        };
        let outcome = match &plan.kind {
            ProbeKind::Connection => self.connection(plan.server).await,
            ProbeKind::HeldConnection | ProbeKind::Get(_) => {
                let so_far = |dialogue: &Dialogue| tell(*id, dialogue_of(dialogue), false);
                self.dialogue(plan, &so_far).await
            }
            ProbeKind::Datagram => self.datagram().await,
            ProbeKind::Echo { size } => self.echo(*size).await,
            ProbeKind::Query(query) if query.protocol == Protocol::Tcp => {
                self.query_over_tcp(query, plan.server).await
            }
            ProbeKind::Query(_) => {
                let queries = probes
                    .iter()
                    .filter_map(|(id, plan)| Some((*id, plan.kind.query()?)));
                let answered = |id, response| tell(id, response, true);
                return dns::over_udp(self.socket, queries.collect(), answered).await;
            }
        };
        tell(*id, outcome.unwrap_or_else(|error| failure(&error)), true);
    }

    /// Dropping the stream resets it, before the server's program hears of it.
    async fn connection(self, server: SocketAddr) -> io::Result<Response> {
        let (_, largest_packet) = self.connect(server).await?;
        Ok(Response::Connected { largest_packet })
    }

    async fn dialogue(
        self,
        plan: &ProbePlan,
        so_far: &(dyn Fn(&Dialogue) + Sync),
    ) -> io::Result<Response> {
        let start = Instant::now();
        let (stream, largest_packet) = self.connect(plan.server).await?;
        let mut dialogue = Dialogue {
            largest_packet,
            connect_took: start.elapsed(),
            ..Dialogue::default()
        };
        so_far(&dialogue);
        dialogue.ending = match &plan.get {
            Some(get) => web::fetch(stream, get, plan, &mut dialogue, so_far).await,
            None => web::listen(stream).await,
        };
        Ok(dialogue_of(&dialogue))
    }

    async fn datagram(self) -> io::Result<Response> {
        let socket = UdpSocket::from_std(self.socket.into())?;
        socket.send(&[]).await?;
        receive(&socket).await.map(|_| Response::Replied)
    }

    async fn query_over_tcp(self, query: &Query, server: SocketAddr) -> io::Result<Response> {
        let (stream, largest_packet) = self.connect(server).await?;
        dns::over_tcp(stream, query, largest_packet).await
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

fn dialogue_of(dialogue: &Dialogue) -> Response {
    Response::Dialogue(Box::new(dialogue.clone()))
}

fn failure(error: &io::Error) -> Response {
    Response::Failed {
        errno: error.raw_os_error().unwrap_or(libc::EIO),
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
