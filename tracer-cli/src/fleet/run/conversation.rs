//! The client's side of the protocol, with one agent.

use std::io;
use std::mem::discriminant;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracer_model::text::{Quote, text};

use super::spool::{Incoming, Slot};
use crate::fleet::absence::Absence;
use crate::fleet::bulletin::Bulletin;
use crate::fleet::protocol::{
    Control, GREETING, HEARTBEAT, MAX_LINE_LEN, Message, Order, VERSION, line,
};
use crate::fleet::transport::{AgentStreams, Transport};
use crate::live::checking::{Inspection, Outcome};

const MAX_CHUNK_LEN: u64 = 1 << 20;
const MAX_CAPTURES: usize = 64;
/// A watch is stopped at this size, so that a busy node does not fill the operator's disk.
pub const FULL_CAPTURE_LEN: u64 = 1 << 30;
const LAST_WORDS_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Reply {
    pub captures: Vec<Incoming>,
    pub monitoring_since: Option<SystemTime>,
    pub inspection: Option<Box<Inspection>>,
    pub tried: Vec<Outcome>,
    /// The watch was stopped early, at [`FULL_CAPTURE_LEN`].
    pub is_full: bool,
}

/// Tells a watch to end and send the rest of its capture.
#[derive(Clone)]
pub struct Stopper(mpsc::Sender<Control>);

impl Stopper {
    pub fn stop(&self) {
        let _ = self.0.try_send(Control::Stop);
    }
}

/// What an agent says.
struct AgentOutput {
    output: BufReader<Pin<Box<dyn AsyncRead + Send>>>,
    last_words: Pin<Box<dyn Future<Output = String> + Send>>,
}

pub struct Conversation {
    agent: AgentOutput,
    pub stopper: Stopper,
    /// Counts a sweep's probes as they end.
    pub probes: Arc<AtomicUsize>,
    pub on_bulletin: Box<dyn Fn(Bulletin) + Send>,
    slot: Slot,
    reply: Reply,
    _heartbeat: JoinSet<io::Result<()>>,
}

/// Checks that an agent of this version answers, and hangs up.
pub async fn greet(transport: &impl Transport, pod: &str) -> Result<(), Absence> {
    AgentOutput::greeted(transport.open(pod).await?)
        .await
        .map(drop)
}

impl AgentOutput {
    /// Also returns the way to speak to it.
    async fn greeted(
        streams: AgentStreams,
    ) -> Result<(Self, Pin<Box<dyn AsyncWrite + Send>>), Absence> {
        let mut agent = Self {
            output: BufReader::new(streams.output),
            last_words: streams.last_words,
        };
        let Some(greeting) = agent.next_line().await else {
            return Err(Absence::before_greeting(agent.last_words().await));
        };
        match greeting.trim_end().strip_prefix(GREETING) {
            Some(VERSION) => Ok((agent, streams.input)),
            Some(other) => Err(Absence::OtherVersion(
                String::from_iter(other.chars().take(40)).into(),
            )),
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
        Absence::ended_early(self.last_words().await)
    }

    async fn last_words(&mut self) -> String {
        let words = timeout(LAST_WORDS_WAIT, &mut self.last_words).await.ok();
        let words = words.filter(|words| !words.is_empty());
        words.unwrap_or("the connection closed".to_owned())
    }
}

impl Conversation {
    /// Gives the order only to an agent of this version.
    pub async fn begin(streams: AgentStreams, order: &Order, slot: Slot) -> Result<Self, Absence> {
        let (agent, input) = AgentOutput::greeted(streams).await?;
        let ((controls, waiting), mut heartbeat) = (mpsc::channel(1), JoinSet::new());
        heartbeat.spawn(speak(input, line(order).map_err(|_| garbled())?, waiting));
        Ok(Self {
            agent,
            stopper: Stopper(controls),
            probes: Arc::default(),
            on_bulletin: Box::new(drop),
            slot,
            reply: Reply::default(),
            _heartbeat: heartbeat,
        })
    }

    pub async fn armed(mut self) -> Result<Self, Absence> {
        self.read_until(Message::Armed).await.map(|()| self)
    }

    pub async fn finish(mut self) -> Result<Reply, Absence> {
        self.read_until(Message::Done).await?;
        self.close_capture()?;
        Ok(self.reply)
    }

    async fn read_until(&mut self, awaited: Message) -> Result<(), Absence> {
        loop {
            let Some(message) = self.agent.next_line().await else {
                return Err(self.agent.ended().await);
            };
            match serde_json::from_str(&message).map_err(|_| garbled())? {
                message if discriminant(&message) == discriminant(&awaited) => return Ok(()),
                Message::Capture => self.open_capture()?,
                Message::Data(length @ ..=MAX_CHUNK_LEN) => self.read_chunk(length).await?,
                Message::MonitoringSince(time) => self.reply.monitoring_since = Some(time),
                Message::Inspected(inspection) => self.reply.inspection = Some(inspection),
                Message::Probed(more) => drop(self.probes.fetch_add(more, Ordering::Relaxed)),
                Message::Bulletin(bulletin) => (self.on_bulletin)(bulletin),
                Message::Tried(outcomes) => self.reply.tried = outcomes,
                Message::Failed(why) => return Err(Absence::Failed(text!("{}", Quote::from(why)))),
                Message::Data(_) | Message::Armed | Message::Done => return Err(garbled()),
            }
        }
    }

    fn open_capture(&mut self) -> Result<(), Absence> {
        self.close_capture()?;
        let number = self.reply.captures.len();
        if number >= MAX_CAPTURES {
            return Err(garbled());
        }
        let capture = self.slot.create(number).map_err(unsaved)?;
        self.reply.captures.push(capture);
        Ok(())
    }

    fn close_capture(&mut self) -> Result<(), Absence> {
        let last = self.reply.captures.last_mut();
        last.map_or(Ok(()), Incoming::close).map_err(unsaved)
    }

    async fn read_chunk(&mut self, length: u64) -> Result<(), Absence> {
        let mut chunk = vec![0; length as usize];
        if self.agent.output.read_exact(&mut chunk).await.is_err() {
            return Err(self.agent.ended().await);
        }
        let capture = self.reply.captures.last_mut().ok_or_else(garbled)?;
        let saved = capture.append(&chunk).map_err(unsaved)?;
        if saved >= 2 * FULL_CAPTURE_LEN {
            return Err(failed("its capture is too large"));
        }
        if saved >= FULL_CAPTURE_LEN && !std::mem::replace(&mut self.reply.is_full, true) {
            self.stopper.stop();
        }
        Ok(())
    }
}

async fn speak(
    mut input: Pin<Box<dyn AsyncWrite + Send>>,
    order: Vec<u8>,
    mut controls: mpsc::Receiver<Control>,
) -> io::Result<()> {
    input.write_all(&order).await?;
    loop {
        let control = match timeout(HEARTBEAT, controls.recv()).await {
            Ok(Some(control)) => control,
            Ok(None) => return Ok(()),
            Err(_) => Control::StillHere,
        };
        input.write_all(&line(&control)?).await?;
    }
}

fn failed(why: &'static str) -> Absence {
    Absence::Failed(text!("{why}"))
}

fn garbled() -> Absence {
    failed("its answer makes no sense; it may be another build of this version")
}

fn unsaved(error: io::Error) -> Absence {
    Absence::Unsaved(Quote::of(error))
}
