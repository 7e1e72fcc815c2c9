//! The agent's messages to its client. They queue, so that a slow link does not stall the probes
//! and pass for a slow server.

use std::io::{self, BufWriter, Write};
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use crate::fleet::protocol::{Message, line};

const CHUNK_LEN: usize = 32 << 10;
/// With the queue full a watch falls behind, and reports the events that it loses.
const MAX_QUEUED_CHUNKS: usize = 1024;

#[derive(Clone)]
pub struct Uplink(SyncSender<(Message, Vec<u8>)>);

impl Uplink {
    pub fn start() -> Self {
        let (sender, queue) = mpsc::sync_channel::<(Message, Vec<u8>)>(MAX_QUEUED_CHUNKS);
        thread::spawn(move || {
            let mut stdout = io::stdout();
            queue.into_iter().try_for_each(|(message, data)| {
                stdout.write_all(&[line(&message)?, data].concat())?;
                stdout.flush()
            })
        });
        Self(sender)
    }

    /// If the client is gone, the lease ends the process.
    pub fn send(&self, message: Message) {
        let _ = self.0.send((message, Vec::new()));
    }

    /// Announces a capture, and returns the place for its gzipped bytes.
    pub fn capture(&self) -> BufWriter<Self> {
        self.send(Message::Capture);
        BufWriter::with_capacity(CHUNK_LEN, self.clone())
    }
}

impl Write for Uplink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_LEN)];
        let sent = self
            .0
            .send((Message::Data(chunk.len() as u64), chunk.to_vec()));
        sent.map(|()| chunk.len())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
