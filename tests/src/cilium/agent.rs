//! The agent's HTTP server, which behaves as Go's does and notes every request.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::Result;
use serde_json::json;

use super::api;
use super::model::SharedModel;
use crate::host::Host;
use crate::sandbox::mount_new;
use crate::server::Server;

const DIRECTORY: &str = "/var/run/cilium";
pub const SOCKET: &str = "/var/run/cilium/cilium.sock";
/// Go sends a longer body in chunks, or to an HTTP/1.0 client with no length at all.
const BUFFER: usize = 2048;

pub struct Agent {
    requests: Receiver<String>,
    _server: Server,
}

impl Agent {
    pub fn start(node: &Host, model: SharedModel) -> Result<Self> {
        let listener = node.enter(|| {
            // Every host of the lab shares /run.
            fs::create_dir_all(DIRECTORY)?;
            mount_new("tmpfs", DIRECTORY)?;
            Ok(OwnedFd::from(UnixListener::bind(SOCKET)?))
        })?;
        let (log, requests) = mpsc::channel();
        let server = Server::start(node, listener.into(), move |listener| {
            let stream = UnixStream::from(OwnedFd::from(listener.accept()?.0));
            let (model, log) = (model.clone(), log.clone());
            thread::spawn(move || converse(&stream, &model, &log));
            Ok(())
        })?;
        Ok(Self {
            requests,
            _server: server,
        })
    }

    /// The first line of each request since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

fn converse(mut stream: &UnixStream, model: &SharedModel, log: &Sender<String>) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    while let Some(request) = lines.next() {
        let _ = log.send(request.clone());
        let headers = lines.by_ref().take_while(|line| !line.is_empty());
        let headers: Vec<_> = headers.map(|line| line.to_lowercase()).collect();
        let has_header = |start| headers.iter().any(|line| line.starts_with(start));
        let is_old = request.ends_with("HTTP/1.0");
        let (status, body) = match request.split(' ').collect::<Vec<_>>()[..] {
            _ if !is_old && !has_header("host:") => ("400 Bad Request", json!("no Host header")),
            ["GET", path, _] => match api::get(&model.lock(), path) {
                Some(body) => ("200 OK", body),
                None => (
                    "404 Not Found",
                    json!({"code": 404, "message": "not found"}),
                ),
            },
            _ => ("405 Method Not Allowed", json!({"code": 405})),
        };
        stream.write_all(&response(status, &format!("{body}\n"), is_old))?;
        if is_old || has_header("connection: close") {
            break;
        }
    }
    Ok(())
}

fn response(status: &str, body: &str, is_old: bool) -> Vec<u8> {
    let version = if is_old { "1.0" } else { "1.1" };
    let head = format!("HTTP/{version} {status}\r\nContent-Type: application/json\r\n");
    if body.len() <= BUFFER {
        return format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).into();
    }
    if is_old {
        return format!("{head}\r\n{body}").into();
    }
    let mut response = Vec::from(head + "Transfer-Encoding: chunked\r\n\r\n");
    for chunk in body.as_bytes().chunks(BUFFER).chain([&[][..]]) {
        response.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    response
}
