//! SIGINT and SIGTERM, which end a run with what it has, and after its clean-up.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// What a shell reports for a process that SIGINT ended.
const INTERRUPTED: i32 = 130;

#[derive(Clone)]
pub struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    /// A second signal ends the process at once.
    pub fn on_signals() -> io::Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                if sender.send_replace(true) {
                    std::process::exit(INTERRUPTED);
                }
            }
        });
        Ok(Self(receiver))
    }

    #[cfg(test)]
    pub fn never() -> Self {
        Self(watch::channel(false).1)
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
