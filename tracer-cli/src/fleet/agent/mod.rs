//! What runs on each node. The pod's own process only waits, or monitors; each exec from a client
//! starts another, which serves one order and ends.

mod gzip_pipe;
mod lease;
mod monitor;
mod task;
mod uplink;

use std::io::Write;

use anyhow::Result;
use lease::Lease;
pub use monitor::{Recall, monitor};
use uplink::Uplink;

use super::protocol::{GREETING, Message, VERSION};
use crate::interrupt::Interrupt;

/// Attaches nothing and opens nothing.
pub async fn idle() -> Result<()> {
    Interrupt::on_signals()?.wait().await;
    Ok(())
}

pub async fn serve() -> Result<()> {
    writeln!(std::io::stdout(), "{GREETING}{VERSION}")?;
    let (lease, uplink) = (Lease::begin(), Uplink::start());
    let outcome = async { task::carry_out(lease.order()?, &lease, &uplink).await };
    uplink.send(match outcome.await {
        Ok(()) => Message::Done,
        Err(error) => Message::Failed(format!("{error:#}")),
    });
    // Exec can lose a process's last output, so the client is the one to hang up.
    lease.wait_for_end()
}
