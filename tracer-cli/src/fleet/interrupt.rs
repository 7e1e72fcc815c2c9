//! SIGINT, SIGTERM and SIGHUP, which end a run with what it has, and after its clean-up.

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
        if !is_hangup_ignored() {
            // A terminal that goes away can send two, so it never counts as the second signal.
            let (mut hangup, sender) = (signal(SignalKind::hangup())?, sender.clone());
            tokio::spawn(async move {
                hangup.recv().await;
                sender.send_replace(true);
            });
        }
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

/// As it is under nohup, which a handler would defeat.
fn is_hangup_ignored() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
