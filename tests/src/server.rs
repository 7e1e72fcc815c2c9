//! Servers as threads with sockets inside a host, and the clients that go with them.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use nix::sys::socket::{SockaddrStorage, recvfrom};
use socket2::{Domain, Socket, Type};

use crate::host::Host;
use crate::machine::{eventually, patience};
use crate::plan::Family;

/// More than one packet's worth, so that a fetch also tests the path's MTU.
pub const PAGE: [u8; 4000] = [b'.'; 4000];

/// Serves until dropped, and then frees its port.
#[must_use = "a server stops when it is dropped"]
pub struct Server {
    socket: Arc<Socket>,
    stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub fn tcp(
        host: &Host,
        address: SocketAddr,
        converse: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static,
    ) -> Result<Self> {
        Self::listening(host, bind(host, address, Type::STREAM)?, converse)
    }

    fn listening(
        host: &Host,
        socket: Socket,
        converse: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static,
    ) -> Result<Self> {
        socket.listen(128)?;
        Self::start(host, socket, move |listener| {
            let (stream, converse) = (listener.accept()?.0, converse.clone());
            thread::spawn(move || converse(stream.into()));
            Ok(())
        })
    }

    pub fn udp(
        host: &Host,
        address: SocketAddr,
        answer: impl Fn(&[u8]) -> Option<Vec<u8>> + Clone + Send + 'static,
    ) -> Result<Self> {
        Self::start(host, bind(host, address, Type::DGRAM)?, move |socket| {
            let (socket, answer) = (UdpSocket::from(socket.try_clone()?), answer.clone());
            let mut request = [0; 2048];
            let (length, client) = receive_from(&socket, &mut request)?;
            thread::spawn(move || {
                answer(&request[..length]).map(|reply| socket.send_to(&reply, client))
            });
            Ok(())
        })
    }

    /// Answers any byte with a page.
    pub fn web(host: &Host, address: SocketAddr) -> Result<Self> {
        Self::web_on(host, bind(host, address, Type::STREAM)?)
    }

    pub fn web_on(host: &Host, socket: Socket) -> Result<Self> {
        Self::listening(host, socket, |mut stream| {
            stream.read_exact(&mut [0])?;
            stream.write_all(&PAGE)
        })
    }

    pub fn echo(host: &Host, address: SocketAddr) -> Result<Self> {
        Self::udp(host, address, |request| Some(request.to_vec()))
    }

    pub(crate) fn start(
        host: &Host,
        socket: Socket,
        serve_one: impl Fn(&Socket) -> io::Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (socket, stopping) = (Arc::new(socket), Arc::new(AtomicBool::new(false)));
        let (listener, stop) = (socket.clone(), stopping.clone());
        let serve = move || {
            while !stop.load(Ordering::SeqCst) {
                // Faults make clients vanish; that is no reason to stop serving.
                let _ = serve_one(&listener);
            }
        };
        let thread = Some(host.enter(|| Ok(thread::spawn(serve)))?);
        Ok(Self {
            socket,
            stopping,
            thread,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        // This wakes the thread even on a UDP socket, where it also reports "not connected".
        let _ = self.socket.shutdown(Shutdown::Read);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The standard library's can panic on a socket that has been shut down, where there is no sender.
pub(crate) fn receive_from(
    socket: &UdpSocket,
    buffer: &mut [u8],
) -> io::Result<(usize, SocketAddr)> {
    let (length, sender) = recvfrom::<SockaddrStorage>(socket.as_raw_fd(), buffer)?;
    let sender = sender.and_then(|sender| {
        let v4 = sender.as_sockaddr_in().map(|v4| SocketAddr::from(*v4));
        v4.or_else(|| sender.as_sockaddr_in6().map(|v6| SocketAddr::from(*v6)))
    });
    Ok((length, sender.ok_or(io::ErrorKind::NotConnected)?))
}

/// A socket of one IP family only, bound inside `host`.
pub fn bind(host: &Host, address: SocketAddr, kind: Type) -> Result<Socket> {
    host.enter(|| {
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        socket.set_reuse_address(kind == Type::STREAM)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        // A server that has stopped may have a thread that is still sending its last answer.
        let mut bound = Ok(());
        eventually(&format!("{address} is free"), || {
            bound = socket.bind(&address.into());
            !(bound.as_ref()).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
        })?;
        bound.with_context(|| format!("binding {address}"))?;
        Ok(socket)
    })
}

/// Connects from the calling thread's namespace.
pub fn connect(server: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&server, patience())?;
    stream.set_read_timeout(Some(patience()))?;
    Ok(stream)
}

/// Sends one datagram from the calling thread's namespace, and returns the answer.
pub fn exchange(server: SocketAddr, request: &[u8]) -> io::Result<Vec<u8>> {
    let socket = UdpSocket::bind((Family::of(server.ip()).any(), 0))?;
    socket.set_read_timeout(Some(patience()))?;
    socket.connect(server)?;
    socket.send(request)?;
    let mut reply = [0; 2048];
    let length = socket.recv(&mut reply)?;
    Ok(reply[..length].to_vec())
}

pub fn fetch_page(mut stream: &TcpStream) -> io::Result<()> {
    stream.write_all(b"?")?;
    stream.read_exact(&mut [0; PAGE.len()])
}

pub fn fetches(client: &Host, server: SocketAddr) -> bool {
    client.enter(|| Ok(fetch_page(&connect(server)?)?)).is_ok()
}

pub fn echoes(client: &Host, server: SocketAddr) -> bool {
    let reply = client.enter(|| Ok(exchange(server, b"ping")?));
    reply.is_ok_and(|reply| reply == b"ping")
}
