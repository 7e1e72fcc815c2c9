//! One GET. Of the response, only its status and its length are kept.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body, Incoming};
use hyper::header::{ACCEPT, CONNECTION, HOST, USER_AGENT};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tracer_model::record::{Dialogue, Ending, Stage};

use super::ProbePlan;
use super::certificate::Inspector;

/// Enough for many full-size packets.
const MAX_BODY: u64 = 64 << 10;
const MAX_HEADERS: usize = 1000;
/// The least that the kernel takes.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// A stream may rightly have nothing to say. This leaves time for one keep-alive.
const STREAM_WAIT: Duration = Duration::from_millis(1500);

pub struct Get {
    /// With its query string.
    target: Uri,
    authority: String,
    /// Set for TLS.
    server_name: Option<ServerName<'static>>,
}

impl Get {
    /// `tls_host` is the name or the address that the certificate must be for.
    pub fn new(authority: String, target: &str, tls_host: Option<&str>) -> anyhow::Result<Self> {
        let name = |host: &str| ServerName::try_from(host.trim_end_matches('.').to_owned());
        Ok(Self {
            target: target.parse()?,
            authority,
            server_name: tls_host.map(name).transpose()?,
        })
    }
}

/// Writes nothing, and waits for the other end to speak or to hang up.
pub async fn listen(mut stream: TcpStream) -> Ending {
    match stream.read(&mut [0]).await {
        Ok(0) => Ending::Closed,
        Ok(_) => Ending::Done,
        Err(error) => ending_of(&error),
    }
}

pub async fn fetch(
    stream: TcpStream,
    get: &Get,
    plan: &ProbePlan,
    dialogue: &mut Dialogue,
    so_far: &(dyn Fn(&Dialogue) + Sync),
) -> Ending {
    // The answer to a keep-alive shows how much the server has sent, whether or not that arrived.
    let keep_alive = TcpKeepalive::new()
        .with_time(KEEP_ALIVE)
        .with_interval(KEEP_ALIVE)
        .with_retries(100);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&keep_alive);
    let _ = stream.set_nodelay(true);
    let Some(name) = &get.server_name else {
        return request(stream, get, plan.timeout, dialogue, so_far).await;
    };
    dialogue.stage = Stage::Tls;
    so_far(dialogue);
    let (inspector, start) = (Inspector::for_plan(plan), Instant::now());
    let connector = TlsConnector::from(Arc::new(inspector.configuration()));
    let handshake = timeout(plan.timeout, connector.connect(name.clone(), stream)).await;
    (dialogue.certificate, dialogue.wants_a_certificate) = inspector.seen();
    match handshake {
        Ok(Ok(stream)) => {
            dialogue.tls_took = Some(start.elapsed());
            request(stream, get, plan.timeout, dialogue, so_far).await
        }
        Ok(Err(error)) => ending_of(&error),
        Err(_) => Ending::Silence,
    }
}

pub(super) async fn request(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    get: &Get,
    patience: Duration,
    dialogue: &mut Dialogue,
    so_far: &(dyn Fn(&Dialogue) + Sync),
) -> Ending {
    dialogue.stage = Stage::Request;
    so_far(dialogue);
    let request = Request::get(get.target.clone())
        .header(HOST, &get.authority)
        .header(USER_AGENT, concat!("nettrace/", env!("CARGO_PKG_VERSION")))
        .header(ACCEPT, "*/*")
        .header(CONNECTION, "close")
        .body(Empty::<Bytes>::new());
    let mut builder = hyper::client::conn::http1::Builder::new();
    let opening = builder.max_headers(MAX_HEADERS).title_case_headers(true);
    let opening = opening.handshake(TokioIo::new(stream));
    let (Ok(request), Ok((mut sender, connection))) = (request, opening.await) else {
        return Ending::Garbled;
    };
    let converse = async {
        let start = Instant::now();
        let response = match timeout(patience, sender.send_request(request)).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return ending_of(&error),
            Err(_) => return Ending::Silence,
        };
        (dialogue.stage, dialogue.status_took) = (Stage::Body, Some(start.elapsed()));
        dialogue.status = Some(response.status().as_u16());
        dialogue.is_open_ended = response.size_hint().exact().is_none();
        so_far(dialogue);
        read_body(response.into_body(), patience, dialogue).await
    };
    // Its errors reach the request too, which may still have a body to read when it ends.
    let carry = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        ending = converse => ending,
        ending = carry => ending,
    }
}

async fn read_body(mut body: Incoming, patience: Duration, dialogue: &mut Dialogue) -> Ending {
    let patience = match dialogue.is_open_ended {
        true => patience.min(STREAM_WAIT),
        false => patience,
    };
    // One that is still coming by then is slow, and that is no fault of the path.
    let deadline = Instant::now() + patience;
    while dialogue.body_bytes < MAX_BODY && Instant::now() < deadline {
        match timeout(patience, body.frame()).await {
            Ok(Some(Ok(frame))) => {
                dialogue.body_bytes += frame.data_ref().map_or(0, Bytes::len) as u64;
            }
            Ok(Some(Err(error))) => return ending_of(&error),
            Ok(None) => break,
            Err(_) => return Ending::Silence,
        }
    }
    Ending::Done
}

fn ending_of(error: &(dyn Error + 'static)) -> Ending {
    if let Some(error) = error.downcast_ref::<rustls::Error>() {
        return match error {
            rustls::Error::AlertReceived(alert) => {
                Ending::Alert(alert.as_str().unwrap_or("Unknown").into())
            }
            rustls::Error::InvalidCertificate(_) => Ending::BadCertificate,
            rustls::Error::PeerIncompatible(_) => Ending::Incompatible,
            _ => Ending::Garbled,
        };
    }
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return match (error.kind(), error.get_ref()) {
            (io::ErrorKind::UnexpectedEof, _) => Ending::Closed,
            (io::ErrorKind::TimedOut, _) => Ending::Silence,
            (_, Some(inner)) => ending_of(inner),
            (io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput, _) => Ending::Garbled,
            _ => Ending::Reset,
        };
    }
    match (error.downcast_ref::<hyper::Error>(), error.source()) {
        (Some(error), _) if error.is_parse() => Ending::Garbled,
        (_, Some(source)) => ending_of(source),
        (Some(_), None) => Ending::Closed,
        (None, None) => Ending::Garbled,
    }
}
