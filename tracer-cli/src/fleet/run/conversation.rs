//! The client's side of the protocol, with one agent.

use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::spool::Incoming;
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

pub struct Conversation {
    output: BufReader<Pin<Box<dyn AsyncRead + Send>>>,
    last_words: Pin<Box<dyn Future<Output = String> + Send>>,
    pub stopper: Stopper,
    stem: PathBuf,
    testimony: Testimony,
    heartbeat: JoinSet<io::Result<()>>,
}

impl Conversation {
    /// Gives the order only to an agent of this version. Its captures' paths start with `stem`.
    pub async fn begin(link: Link, order: &Order, stem: PathBuf) -> Result<Self, Absence> {
        let (cues, waiting) = mpsc::channel(1);
        let mut conversation = Self {
            output: BufReader::new(link.output),
            last_words: link.last_words,
            stopper: Stopper(cues),
            stem,
            testimony: Testimony::default(),
            heartbeat: JoinSet::new(),
        };
        let Some(greeting) = conversation.next_line().await else {
            return Err(Absence::before_greeting(conversation.last_words().await));
        };
        match greeting.trim_end().strip_prefix(GREETING) {
            Some(VERSION) => {}
            Some(other) => return Err(Absence::OtherVersion(other.chars().take(40).collect())),
            None => return Err(failed("what runs there is not nettrace")),
        }
        let order = line(order).map_err(failed)?;
        let speaking = speak(link.input, order, waiting);
        conversation.heartbeat.spawn(speaking);
        Ok(conversation)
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
            let Some(message) = self.next_line().await else {
                return Err(self.ended().await);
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
        let capture = Incoming::create(&self.stem, number, failed_at).map_err(unsaved)?;
        self.testimony.captures.push(capture);
        Ok(())
    }

    fn close_capture(&mut self) -> Result<(), Absence> {
        let last = self.testimony.captures.last_mut();
        last.map_or(Ok(()), Incoming::close).map_err(unsaved)
    }

    async fn read_chunk(&mut self, length: u64) -> Result<(), Absence> {
        let mut chunk = vec![0; length as usize];
        if self.output.read_exact(&mut chunk).await.is_err() {
            return Err(self.ended().await);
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
    failed(format!("its capture could not be saved here ({error})"))
}
