//! The client's side of the protocol, with one agent.

use std::io;
use std::pin::Pin;
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::spool::{Incoming, Slot};
use crate::fleet::absence::Absence;
use crate::fleet::protocol::{Cue, GREETING, HEARTBEAT, Message, Order, VERSION, line};

const MAX_LINE_LEN: u64 = 64 << 10;
const MAX_CHUNK_LEN: u64 = 1 << 20;
const MAX_CAPTURES: usize = 64;
/// A watch is stopped at this size, so that a busy node does not fill the operator's disk.
pub const FULL_CAPTURE_LEN: u64 = 1 << 30;
const LAST_WORDS_WAIT: Duration = Duration::from_secs(2);

pub trait Transport {
    fn open(&self, pod: &str) -> impl Future<Output = Result<Link, Absence>>;
}

/// The streams of a running agent. Dropping it closes the connection.
pub struct Link {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: Pin<Box<dyn AsyncRead + Send>>,
    /// What is known of why it ended, once it has.
    pub last_words: Pin<Box<dyn Future<Output = String> + Send>>,
}

#[derive(Default)]
pub struct Testimony {
    pub captures: Vec<Incoming>,
    pub monitoring_since: Option<SystemTime>,
    /// The watch was stopped early, at [`FULL_CAPTURE_LEN`].
    pub is_full: bool,
}

/// Tells a watch to end and send the rest of its capture.
#[derive(Clone)]
pub struct Stopper(mpsc::Sender<Cue>);

impl Stopper {
    pub fn stop(&self) {
        let _ = self.0.try_send(Cue::Stop);
    }
}

/// An agent's side of a link.
struct Voice {
    output: BufReader<Pin<Box<dyn AsyncRead + Send>>>,
    last_words: Pin<Box<dyn Future<Output = String> + Send>>,
}

pub struct Conversation {
    agent: Voice,
    pub stopper: Stopper,
    slot: Slot,
    testimony: Testimony,
    _heartbeat: JoinSet<io::Result<()>>,
}

/// Checks that an agent of this version answers, and hangs up.
pub async fn greet(transport: &impl Transport, pod: &str) -> Result<(), Absence> {
    Voice::greeted(transport.open(pod).await?).await.map(drop)
}

impl Voice {
    /// Also returns the way to speak to it.
    async fn greeted(link: Link) -> Result<(Self, Pin<Box<dyn AsyncWrite + Send>>), Absence> {
        let mut agent = Self {
            output: BufReader::new(link.output),
            last_words: link.last_words,
        };
        let Some(greeting) = agent.next_line().await else {
            return Err(Absence::before_greeting(agent.last_words().await));
        };
        match greeting.trim_end().strip_prefix(GREETING) {
            Some(VERSION) => Ok((agent, link.input)),
            Some(other) => Err(Absence::OtherVersion(other.chars().take(40).collect())),
            None => Err(failed("what runs there is not nettrace")),
        }
    }

    async fn next_line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        let mut limited = (&mut self.output).take(MAX_LINE_LEN);
        let _ = limited.read_until(b'\n', &mut line).await;
        line.ends_with(b"\n")
            .then(|| String::from_utf8_lossy(&line).into_owned())
    }

    async fn ended(&mut self) -> Absence {
        failed(format!("it ended early ({})", self.last_words().await))
    }

    async fn last_words(&mut self) -> String {
        let words = timeout(LAST_WORDS_WAIT, &mut self.last_words).await.ok();
        let words = words.filter(|words| !words.is_empty());
        words.unwrap_or("the connection closed".to_owned())
    }
}

impl Conversation {
    /// Gives the order only to an agent of this version.
    pub async fn begin(link: Link, order: &Order, slot: Slot) -> Result<Self, Absence> {
        let (agent, input) = Voice::greeted(link).await?;
        let ((cues, waiting), mut heartbeat) = (mpsc::channel(1), JoinSet::new());
        heartbeat.spawn(speak(input, line(order).map_err(failed)?, waiting));
        Ok(Self {
            agent,
            stopper: Stopper(cues),
            slot,
            testimony: Testimony::default(),
            _heartbeat: heartbeat,
        })
    }

    pub async fn armed(mut self) -> Result<Self, Absence> {
        self.read_until(Message::Armed).await.map(|()| self)
    }

    pub async fn finish(mut self) -> Result<Testimony, Absence> {
        self.read_until(Message::Done).await?;
        self.close_capture()?;
        Ok(self.testimony)
    }

    async fn read_until(&mut self, awaited: Message) -> Result<(), Absence> {
        loop {
            let Some(message) = self.agent.next_line().await else {
                return Err(self.agent.ended().await);
            };
            match serde_json::from_str(&message).map_err(|_| garbled())? {
                message if message == awaited => return Ok(()),
                Message::Capture { failed_at } => self.open_capture(failed_at)?,
                Message::Data(length @ ..=MAX_CHUNK_LEN) => self.read_chunk(length).await?,
                Message::MonitoringSince(time) => self.testimony.monitoring_since = Some(time),
                Message::Failed(why) => return Err(Absence::Failed(why)),
                Message::Data(_) | Message::Armed | Message::Done => return Err(garbled()),
            }
        }
    }

    fn open_capture(&mut self, failed_at: Option<SystemTime>) -> Result<(), Absence> {
        self.close_capture()?;
        let number = self.testimony.captures.len();
        if number >= MAX_CAPTURES {
            return Err(garbled());
        }
        let capture = self.slot.create(number, failed_at).map_err(unsaved)?;
        self.testimony.captures.push(capture);
        Ok(())
    }

    fn close_capture(&mut self) -> Result<(), Absence> {
        let last = self.testimony.captures.last_mut();
        last.map_or(Ok(()), Incoming::close).map_err(unsaved)
    }

    async fn read_chunk(&mut self, length: u64) -> Result<(), Absence> {
        let mut chunk = vec![0; length as usize];
        if self.agent.output.read_exact(&mut chunk).await.is_err() {
            return Err(self.agent.ended().await);
        }
        let capture = self.testimony.captures.last_mut().ok_or_else(garbled)?;
        let saved = capture.append(&chunk).map_err(unsaved)?;
        if saved >= 2 * FULL_CAPTURE_LEN {
            return Err(failed("its capture is too large"));
        }
        if saved >= FULL_CAPTURE_LEN && !std::mem::replace(&mut self.testimony.is_full, true) {
            self.stopper.stop();
        }
        Ok(())
    }
}

async fn speak(
    mut input: Pin<Box<dyn AsyncWrite + Send>>,
    order: Vec<u8>,
    mut cues: mpsc::Receiver<Cue>,
) -> io::Result<()> {
    input.write_all(&order).await?;
    loop {
        let cue = match timeout(HEARTBEAT, cues.recv()).await {
            Ok(Some(cue)) => cue,
            Ok(None) => return Ok(()),
            Err(_) => Cue::StillHere,
        };
        input.write_all(&line(&cue)?).await?;
    }
}

fn failed(why: impl ToString) -> Absence {
    Absence::Failed(why.to_string())
}

fn garbled() -> Absence {
    failed("its answer makes no sense; it may be another build of this version")
}

fn unsaved(error: io::Error) -> Absence {
    Absence::Unsaved(error.to_string())
}
