//! What this process may do to this kernel, in words that say what to change.

use std::{fs, io};

use anyhow::{Result, anyhow, ensure};
use nix::time::{ClockId, clock_gettime};

use crate::platform::shortage;

const CAP_NET_ADMIN: u32 = 12;
const CAP_SYS_ADMIN: u32 = 21;

/// The clock that stamps the programs' events.
pub fn now_ns() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC)
        .map_or(0, |now| std::time::Duration::from(now).as_nanos() as u64)
}

/// aya parses the kernel's BTF into many small pieces, which glibc would keep once they are freed.
pub fn release_freed_memory() {
    // SAFETY: it has no preconditions.
    #[cfg(target_env = "gnu")]
    let _ = unsafe { libc::malloc_trim(0) };
}

/// Reading rules and entering pods need these, with or without eBPF.
pub fn require_root() -> Result<()> {
    let status = fs::read_to_string("/proc/self/status").map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow!("/proc is not mounted; mount it and run this again"),
        _ => anyhow!(shortage(&error).unwrap_or(format!("cannot read /proc: {error}"))),
    })?;
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let held = effective
        .and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok())
        .unwrap_or(0);
    let is_complete = [CAP_NET_ADMIN, CAP_SYS_ADMIN]
        .iter()
        .all(|bit| held >> bit & 1 == 1);
    ensure!(
        is_complete || nix::unistd::geteuid().is_root(),
        "this needs root; run it again with sudo"
    );
    ensure!(
        is_complete,
        "this root lacks CAP_NET_ADMIN or CAP_SYS_ADMIN; run it on the node, or in a privileged pod"
    );
    Ok(())
}
