//! SIGINT, SIGTERM and SIGHUP, which end a run with what it has, and after its clean-up.

use std::io;
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// What a shell reports for a process that SIGINT ended.
const INTERRUPTED: i32 = 130;
/// `timeout` and `sudo` can deliver one request to stop twice.
const ECHO: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    /// A second signal ends the process at once, unless it is a hang-up: those come in pairs.
    pub fn on_signals() -> io::Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let (sender, receiver) = watch::channel(false);
        if !is_under_nohup() {
            let (mut hang_up, sender) = (signal(SignalKind::hangup())?, sender.clone());
            tokio::spawn(async move {
                hang_up.recv().await;
                sender.send_replace(true)
            });
        }
        tokio::spawn(async move {
            let mut first = None;
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                sender.send_replace(true);
                if first.get_or_insert_with(Instant::now).elapsed() >= ECHO {
                    std::process::exit(INTERRUPTED);
                }
            }
        });
        Ok(Self(receiver))
    }

    pub fn never() -> Self {
        Self(watch::channel(false).1)
    }

    pub fn has_come(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(&self) {
        if self.0.clone().wait_for(|has_come| *has_come).await.is_err() {
            std::future::pending().await
        }
    }

    /// `None` if the interrupt comes first.
    pub async fn unless<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.wait() => None,
            done = work => Some(done),
        }
    }
}

/// Whoever started us with SIGHUP ignored wants the run to outlive its terminal.
fn is_under_nohup() -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
