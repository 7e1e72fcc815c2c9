//! Polling for a cluster, which is slower to settle than the lab and fails with a reason.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

/// This only ends a hang: no test depends on how fast the machine is.
const LIMIT: Duration = Duration::from_secs(120);

/// Retries until `attempt` succeeds. On giving up, returns its last error.
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + LIMIT;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(200)),
            Err(error) => return Err(error.context(format!("gave up waiting until {what}"))),
            done => return done,
        }
    }
}
