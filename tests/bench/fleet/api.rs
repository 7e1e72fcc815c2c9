//! A stand-in API server: lists in pages, and an exec that is a simulated agent.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde_json::json;
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

use super::{Simulation, agent, delays};

/// Each message of an exec begins with the number of its stream.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
/// Go copies a stream this much at a time.
const CHUNK_LEN: usize = 32 << 10;

struct Request {
    path: String,
    query: HashMap<String, String>,
    websocket_key: Option<Vec<u8>>,
}

/// The standard input and output of a process in a pod.
pub struct Exec<'a> {
    socket: WebSocket<TcpStream>,
    unread: io::Cursor<Vec<u8>>,
    simulation: &'a Simulation,
}

/// Serves for as long as anything else holds `simulation`. Returns a kubeconfig for it.
pub fn serve(listener: TcpListener, simulation: &Arc<Simulation>) -> Result<String> {
    let server = format!("http://{}", listener.local_addr()?);
    let simulation = Arc::downgrade(simulation);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let Some(simulation) = simulation.upgrade() else {
                return;
            };
            thread::spawn(move || {
                if let Err(error) = converse(stream, &simulation) {
                    eprintln!("the stand-in API server: {error:#}");
                }
            });
        }
    });
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "bench",
        "contexts": [{"name": "bench", "context": {"cluster": "bench"}}],
        "clusters": [{"name": "bench", "cluster": {"server": server}}],
    });
    Ok(config.to_string())
}

fn converse(stream: TcpStream, simulation: &Simulation) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(&stream);
    while let Some(request) = Request::read(&mut reader)? {
        sleep(delays::REQUEST);
        if let Some(key) = &request.websocket_key {
            return exec(stream, &request.path, key, simulation);
        }
        let missing =
            json!({"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404});
        let (status, body) = match request.body(simulation) {
            Some(body) => ("200 OK", body),
            None => ("404 Not Found", missing.to_string()),
        };
        simulation.totals.api_bytes.fetch_add(body.len(), Relaxed);
        let response = format!(
            "HTTP/1.1 {status}\r\nDate: {}\r\nContent-Length: {}\r\n\r\n{body}",
            httpdate::fmt_http_date(SystemTime::now()),
            body.len()
        );
        (&stream).write_all(response.as_bytes())?;
    }
    Ok(())
}

fn exec(mut stream: TcpStream, path: &str, key: &[u8], simulation: &Simulation) -> Result<()> {
    let pod = path.rsplit('/').nth(1).unwrap_or_default();
    let mut nodes = simulation.cluster.nodes.iter();
    let node = nodes.find(|node| node.agent() == pod);
    let node = node.with_context(|| format!("{path} is no agent"))?;
    let response = format!(
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Accept: {}\r\nSec-WebSocket-Protocol: v5.channel.k8s.io\r\n\r\n",
        derive_accept_key(key)
    );
    stream.write_all(response.as_bytes())?;
    simulation.totals.execs.fetch_add(1, Relaxed);
    sleep(delays::EXEC);
    let exec = Exec {
        socket: WebSocket::from_raw_socket(stream, Role::Server, None),
        unread: io::Cursor::default(),
        simulation,
    };
    agent::serve(exec, node, simulation)
}

impl Request {
    /// `None` once the client has hung up. It sends no bodies.
    fn read(reader: &mut impl BufRead) -> Result<Option<Self>> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if reader.read_until(b'\n', &mut head).unwrap_or(0) == 0 {
                return Ok(None);
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head)?;
        let target = parsed.path.context("a request with no path")?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query = query.split('&').filter_map(|pair| pair.split_once('='));
        let mut headers = parsed.headers.iter();
        let key = headers.find(|it| it.name.eq_ignore_ascii_case("sec-websocket-key"));
        Ok(Some(Self {
            path: path.to_owned(),
            query: query.map(|(name, it)| (name.into(), it.into())).collect(),
            websocket_key: key.map(|header| header.value.to_vec()),
        }))
    }

    /// Selectors are ignored: each list has only what the client would select.
    fn body(&self, Simulation { objects, .. }: &Simulation) -> Option<String> {
        let Some(all) = objects.lists.get(&self.path) else {
            return objects.single.get(&self.path).cloned();
        };
        let number = |name| self.query.get(name)?.parse::<usize>().ok();
        let start = number("continue").unwrap_or(0);
        let end = number("limit").map_or(all.len(), |limit| all.len().min(start + limit));
        let metadata = json!({"continue": (end < all.len()).then(|| end.to_string())});
        let items = all.get(start..end)?.join(",");
        Some(format!(r#"{{"metadata":{metadata},"items":[{items}]}}"#))
    }
}

impl Exec<'_> {
    pub fn write_line(&mut self, line: &str) -> Result<()> {
        for chunk in format!("{line}\n").as_bytes().chunks(CHUNK_LEN) {
            let message = [&[STDOUT], chunk].concat();
            self.count(message.len());
            self.socket.send(Message::binary(message))?;
        }
        Ok(())
    }

    fn count(&self, bytes: usize) {
        self.simulation.totals.exec_bytes.fetch_add(bytes, Relaxed);
    }
}

impl Read for Exec<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.fill_buf()?.is_empty() {
            // The client hangs up without a closing handshake.
            let Ok(message) = self.socket.read() else {
                return Ok(0);
            };
            self.count(message.len());
            if let [STDIN, input @ ..] = &message.into_data()[..] {
                self.unread = io::Cursor::new(input.to_vec());
            }
        }
        self.unread.read(buffer)
    }
}
