//! Ends the agent with its client. Exec leaves a process running when its stream closes, so the
//! agent has to notice by itself. Exiting is all the clean-up that it needs.

use std::io::{BufRead, Read, stdin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::fleet::protocol::{Control, LEASE, MAX_LINE_LEN, Order};

pub struct Lease {
    first_line: Receiver<String>,
    is_told_to_stop: Arc<AtomicBool>,
}

impl Lease {
    /// Has threads of its own, so that a busy or blocked agent ends too.
    pub fn begin() -> Self {
        let (line_sender, lines) = mpsc::channel();
        thread::spawn(move || lines_of(stdin().lock()).try_for_each(|line| line_sender.send(line)));
        let (order_sender, first_line) = mpsc::channel();
        let is_told_to_stop = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_told_to_stop);
        thread::spawn(move || {
            listen(&lines, LEASE, &order_sender, &flag);
            std::process::exit(0)
        });
        Self {
            first_line,
            is_told_to_stop,
        }
    }

    pub fn order(&self) -> Result<Order> {
        serde_json::from_str(&self.first_line.recv()?)
            .context("the order makes no sense; the client may be another build of this version")
    }

    pub fn is_told_to_stop(&self) -> bool {
        self.is_told_to_stop.load(Ordering::SeqCst)
    }

    pub fn wait_for_end(self) -> ! {
        loop {
            thread::park();
        }
    }
}

/// They end at one that is too long, as if the client had hung up.
fn lines_of(mut input: impl BufRead) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        let mut line = String::new();
        let length = input
            .by_ref()
            .take(MAX_LINE_LEN)
            .read_line(&mut line)
            .ok()?;
        (1..MAX_LINE_LEN).contains(&(length as u64)).then_some(line)
    })
}

/// Returns when the client has hung up or fallen silent.
fn listen(
    lines: &Receiver<String>,
    lease: Duration,
    order: &Sender<String>,
    is_told_to_stop: &AtomicBool,
) {
    let mut lines = std::iter::from_fn(|| lines.recv_timeout(lease).ok());
    let _ = lines.next().map(|first| order.send(first));
    for line in lines {
        if let Ok(Control::Stop) = serde_json::from_str(&line) {
            is_told_to_stop.store(true, Ordering::SeqCst);
            // A watch ends on this signal, with its capture complete.
            let _ = kill(Pid::this(), Signal::SIGTERM);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_falls_silent_on_an_open_stream_is_given_up() {
        let ((client, lines), (order, first_line)) = (mpsc::channel(), mpsc::channel());
        for line in ["the order", "\"StillHere\""] {
            client.send(line.to_owned()).unwrap();
        }
        let is_told_to_stop = AtomicBool::new(false);
        listen(&lines, Duration::ZERO, &order, &is_told_to_stop);
        assert_eq!(first_line.try_iter().collect::<Vec<_>>(), ["the order"]);
        assert!(!is_told_to_stop.into_inner());
    }

    #[test]
    fn an_endless_line_ends_the_input() {
        let input = std::io::BufReader::new(b"the order\n".chain(std::io::repeat(b' ')));
        assert_eq!(Vec::from_iter(lines_of(input)), ["the order\n"]);
    }
}
