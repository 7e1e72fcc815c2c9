//! A GET to a port on this node, with a deadline. No packet leaves the node.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::time::Instant;

use tracer_model::net::address_from;

/// k3s serves all its components' metrics on each of their ports.
const MAX_RESPONSE_LEN: usize = 32 << 20;
const LISTEN: &str = "0A";

/// Where to connect to reach a socket that listens on `wanted`, if there is one.
pub fn local_listener(wanted: SocketAddr) -> Option<SocketAddr> {
    let listener = ["tcp", "tcp6"].into_iter().flat_map(listeners).find(|it| {
        it.port() == wanted.port() && (it.ip() == wanted.ip() || it.ip().is_unspecified())
    })?;
    // Go's wildcard sockets take both families.
    Some(match listener.ip() {
        ip if ip.is_unspecified() => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        _ => listener,
    })
}

/// The body of a complete answer with status 200.
pub fn get(address: SocketAddr, path: &str, deadline: Instant) -> Option<String> {
    let remaining = || deadline.checked_duration_since(Instant::now());
    let mut stream = TcpStream::connect_timeout(&address, remaining()?).ok()?;
    // In HTTP/1.0 the body is not chunked, and ends with the connection.
    let request = format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n");
    stream.write_all(request.as_bytes()).ok()?;
    let mut response = Vec::new();
    let mut buffer = [0; 16 << 10];
    while response.len() <= MAX_RESPONSE_LEN {
        stream.set_read_timeout(Some(remaining()?)).ok()?;
        match stream.read(&mut buffer).ok()? {
            0 => return body(&String::from_utf8_lossy(&response)),
            len => response.extend_from_slice(&buffer[..len]),
        }
    }
    None
}

fn body(response: &str) -> Option<String> {
    let (head, body) = response.split_once("\r\n\r\n")?;
    (head.split(' ').nth(1) == Some("200")).then(|| body.to_owned())
}

/// The kernel lists listeners first, so a busy node's connections are never read.
fn listeners(table: &str) -> impl Iterator<Item = SocketAddr> + use<> {
    let file = File::open(format!("/proc/thread-self/net/{table}"));
    let rows = file
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines());
    rows.skip(1).map_while(|row| listener_in(&row.ok()?))
}

fn listener_in(row: &str) -> Option<SocketAddr> {
    let mut fields = row.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    fields.nth(1).filter(|state| *state == LISTEN)?;
    let mut bytes = Vec::new();
    for word in address.as_bytes().chunks(8) {
        let word = u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?;
        bytes.extend(word.to_ne_bytes());
    }
    let address: IpAddr = address_from(&bytes)?.to_canonical();
    Some((address, u16::from_str_radix(port, 16).ok()?).into())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::time::Duration;

    use super::*;

    #[test]
    fn finds_a_listener_and_reads_its_answer() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(local_listener(address), Some(address));
        assert_eq!(
            local_listener(([192, 0, 2, 1], address.port()).into()),
            None
        );
        let server = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let request = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = request.take_while(|line| !line.is_empty()).collect();
            stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nipvs").unwrap();
            request
        });
        let deadline = Instant::now() + Duration::from_secs(60);
        assert_eq!(get(address, "/proxyMode", deadline).unwrap(), "ipvs");
        assert_eq!(server.join().unwrap()[0], "GET /proxyMode HTTP/1.0");
    }

    #[test]
    fn gives_up_on_silence_and_on_errors() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let deadline = Instant::now() + Duration::from_millis(20);
        assert_eq!(get(silent.local_addr().unwrap(), "/", deadline), None);
        assert_eq!(body("HTTP/1.0 404 Not Found\r\n\r\nkubeproxy_"), None);
    }
}
