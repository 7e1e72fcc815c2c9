//! Many queries, and a server quick enough for them.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use socket2::Type;

use super::wire::query;
use super::{API_NAME, PORT};
use crate::cluster::Lab;
use crate::host::Host;
use crate::plan::Family;
use crate::server::{Server, bind, receive_from};

/// Two are fewer than a socket's buffer holds, so that the load itself loses nothing.
const BURST: u64 = 50;

#[derive(Clone)]
pub struct Load {
    client: Host,
    server: SocketAddr,
    /// `None` sends as fast as the answers come.
    pub per_second: Option<u64>,
    pub awaits_answers: bool,
}

/// A load that runs until it is stopped.
pub struct Background(Arc<AtomicBool>, JoinHandle<Result<u64>>);

impl Lab {
    /// Replaces the local DNS server with one that sends each query straight back as its answer.
    pub fn load(&mut self) -> Result<Load> {
        self.servers.local_dns.clear();
        let socket = bind(&self.local, self.any(PORT), Type::DGRAM)?;
        socket.set_recv_buffer_size(1 << 20)?;
        let reflector = UdpSocket::from(socket.try_clone()?);
        self.servers
            .local_dns
            .push(Server::start(&self.local, socket, move |_| {
                let mut message = [0; 2048];
                let (length, client) = receive_from(&reflector, &mut message)?;
                message[2] |= 0x80;
                reflector.send_to(&message[..length], client).map(drop)
            })?);
        Ok(Load {
            client: self.client.host.clone(),
            server: SocketAddr::new(self.dns_ip(), PORT),
            per_second: None,
            awaits_answers: true,
        })
    }
}

impl Load {
    /// Sends two queries from each new socket, as glibc does, for as long as `goes_on` says, given
    /// the number so far. Returns that number, and fails if an awaited answer does not come.
    pub fn run(&self, goes_on: impl Fn(u64) -> bool + Send) -> Result<u64> {
        let family = Family::of(self.server.ip());
        self.client.enter(move || {
            let (start, mut sent, mut message) = (Instant::now(), 0, query(API_NAME, family));
            let mut id = fastrand::u16(..);
            let await_answers = |sockets: Vec<UdpSocket>| {
                for socket in sockets.iter().filter(|_| self.awaits_answers) {
                    socket.set_read_timeout(Some(Duration::from_secs(20)))?;
                    socket.recv(&mut [0; 512])?;
                    socket.recv(&mut [0; 512])?;
                }
                anyhow::Ok(())
            };
            let mut in_flight = Vec::new();
            while goes_on(sent) {
                let mut sockets = Vec::new();
                for _ in 0..BURST / 2 {
                    let socket = sockets.push_mut(UdpSocket::bind((family.any(), 0))?);
                    for _ in 0..2 {
                        id = id.wrapping_add(1);
                        message[..2].copy_from_slice(&id.to_be_bytes());
                        socket.send_to(&message, self.server)?;
                    }
                }
                // The server works on this burst meanwhile.
                await_answers(std::mem::replace(&mut in_flight, sockets))?;
                sent += BURST;
                if let Some(rate) = self.per_second {
                    let due = Duration::from_secs_f64(sent as f64 / rate as f64);
                    thread::sleep(due.saturating_sub(start.elapsed()));
                }
            }
            await_answers(in_flight).map(|()| sent)
        })
    }

    pub fn in_the_background(&self) -> Background {
        let (load, stop) = (self.clone(), Arc::new(AtomicBool::new(false)));
        let is_stopped = stop.clone();
        let goes_on = move |sent| sent == 0 || !is_stopped.load(Ordering::Relaxed);
        Background(stop, thread::spawn(move || load.run(goes_on)))
    }
}

impl Background {
    pub fn stop(self) -> Result<u64> {
        self.0.store(true, Ordering::Relaxed);
        self.1
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
