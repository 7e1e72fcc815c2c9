//! A GET to a port or a socket on this node, with a deadline. No packet leaves the node.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime;
use tokio::time::timeout_at;
use tracer_model::net::Protocol;
use tracer_model::node::Socket;

use crate::host::on_a_thread;

/// k3s serves all its components' metrics on each of their ports.
const MAX_BODY_LEN: usize = 32 << 20;

/// Where to connect to reach the one of `sockets` that listens on `wanted`, if there is one.
pub fn local_listener(sockets: &[Socket], wanted: SocketAddr) -> Option<SocketAddr> {
    let listener = sockets.iter().find(|it| {
        it.protocol == Protocol::Tcp
            && it.local.port() == wanted.port()
            && (it.local.ip() == wanted.ip() || it.local.ip().is_unspecified())
    })?;
    Some(match listener.local.ip().is_unspecified() {
        true if listener.ipv6_only => (Ipv6Addr::LOCALHOST, wanted.port()).into(),
        true => (Ipv4Addr::LOCALHOST, wanted.port()).into(),
        false => listener.local,
    })
}

/// The body of a complete answer with status 200.
pub fn get(address: SocketAddr, path: &str, deadline: Instant) -> Option<String> {
    let request = async {
        exchange(
            TcpStream::connect(address).await?,
            address.to_string(),
            path,
        )
        .await
    };
    within(deadline, path, request)
}

/// The same, from a Unix socket.
pub fn get_from(socket: &Path, path: &str, deadline: Instant) -> Option<String> {
    let request = async {
        exchange(
            UnixStream::connect(socket).await?,
            "localhost".to_owned(),
            path,
        )
        .await
    };
    within(deadline, path, request)
}

fn within(
    deadline: Instant,
    path: &str,
    request: impl Future<Output = Result<Bytes>> + Send,
) -> Option<String> {
    // The caller may be inside a runtime, where no other can run. A new thread starts in the
    // network namespace of the one that made it.
    let body = on_a_thread(|| {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let in_time = async { timeout_at(deadline.into(), request).await? };
        runtime.block_on(in_time).map_err(std::io::Error::other)
    });
    let body = body.inspect_err(|error| log::debug!("GET {path}: {error}"));
    Some(String::from_utf8_lossy(&body.ok()?).into_owned())
}

pub(crate) async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    host: String,
    path: &str,
) -> Result<Bytes> {
    let stream = TokioIo::new(stream);
    let (mut sender, connection) = http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::get(path)
        .header(HOST, host)
        .header(CONNECTION, "close")
        .body(Empty::<Bytes>::new())?;
    let response = sender.send_request(request).await?;
    ensure!(response.status() == StatusCode::OK, "{}", response.status());
    let body = Limited::new(response.into_body(), MAX_BODY_LEN)
        .collect()
        .await;
    Ok(body.map_err(anyhow::Error::from_boxed)?.to_bytes())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::time::Duration;

    use super::*;

    const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

    /// What `get` makes of a server that sends `answer` and hangs up.
    fn answered(answer: &str) -> Option<String> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut stream, _) = listener.accept().unwrap();
                let request = BufReader::new(&stream).lines().map(Result::unwrap);
                let request: Vec<_> = request.take_while(|line| !line.is_empty()).collect();
                assert_eq!(request[0], "GET /proxyMode HTTP/1.1");
                assert!(request.contains(&format!("host: {address}")));
                // The client hangs up on an answer that is too long.
                let _ = stream.write_all(answer.as_bytes());
            });
            get(
                address,
                "/proxyMode",
                Instant::now() + Duration::from_secs(60),
            )
        })
    }

    #[test]
    fn reads_a_body_however_its_end_is_marked() {
        for answer in [
            "HTTP/1.0 200 OK\r\n\r\nipvs",
            "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nipvs",
            &format!("{CHUNKED}1\r\ni\r\n3\r\npvs\r\n0\r\n\r\n"),
        ] {
            assert_eq!(answered(answer).as_deref(), Some("ipvs"), "{answer}");
        }
    }

    #[test]
    fn takes_only_a_complete_answer_with_status_200() {
        for answer in [
            "",
            "SSH-2.0-OpenSSH\r\n",
            "HTTP/1.1 404 Not Found\r\n\r\nipvs",
            "HTTP/1.1 206 Partial Content\r\n\r\nipvs",
            "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nipvs",
            &format!("{CHUNKED}4\r\nipvs\r\n"),
        ] {
            assert_eq!(answered(answer), None, "{answer}");
        }
    }

    #[test]
    fn bounds_the_body() {
        let of_len = |len| answered(&format!("HTTP/1.1 200 OK\r\n\r\n{}", "x".repeat(len)));
        assert_eq!(of_len(MAX_BODY_LEN).unwrap().len(), MAX_BODY_LEN);
        assert!(of_len(MAX_BODY_LEN + 1).is_none());
    }

    #[test]
    fn gives_up_on_silence() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let deadline = Instant::now() + Duration::from_millis(20);
        assert_eq!(get(silent.local_addr().unwrap(), "/", deadline), None);
    }

    #[test]
    fn works_inside_a_runtime() {
        let runtime = runtime::Builder::new_current_thread().build().unwrap();
        let body = runtime.block_on(async { answered("HTTP/1.1 200 OK\r\n\r\nipvs") });
        assert_eq!(body.unwrap(), "ipvs");
    }

    #[test]
    fn connects_only_where_a_socket_listens() {
        let (tcp, udp) = (Protocol::Tcp, Protocol::Udp);
        for (protocol, local, ipv6_only, reached) in [
            (tcp, "192.0.2.1:80", false, Some("192.0.2.1:80")),
            (tcp, "0.0.0.0:80", false, Some("127.0.0.1:80")),
            (tcp, "[::]:80", false, Some("127.0.0.1:80")),
            (tcp, "[::]:80", true, Some("[::1]:80")),
            (tcp, "192.0.2.1:81", false, None),
            (tcp, "192.0.2.2:80", false, None),
            (udp, "192.0.2.1:80", false, None),
        ] {
            let socket = Socket {
                protocol,
                local: local.parse().unwrap(),
                peer: None,
                ipv6_only,
                queued: 0,
                capacity: 0,
            };
            let found = local_listener(&[socket], "192.0.2.1:80".parse().unwrap());
            assert_eq!(found, reached.map(|it| it.parse().unwrap()), "{local}");
        }
    }
}
