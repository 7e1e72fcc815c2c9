//! The kernel that the lab runs on: a developer's own, or a throw-away guest's.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Read from the boot arguments, so that no stray variable can make a real machine look disposable.
pub fn is_guest() -> bool {
    static GUEST: LazyLock<bool> = LazyLock::new(|| {
        let arguments = std::fs::read_to_string("/proc/cmdline").unwrap_or_default();
        arguments.contains("nettrace_lab=guest")
    });
    *GUEST
}

/// How long a client waits before it calls its request lost.
pub fn patience() -> Duration {
    Duration::from_millis(if is_guest() { 1000 } else { 400 })
}

/// Polls `condition`. The deadline only ends a hang: no test depends on how fast the machine is.
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !condition() {
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(20));
    }
    Ok(())
}

pub fn modprobe(arguments: &[&str]) -> Result<()> {
    ensure!(is_guest(), "modules are changed only in a guest");
    let status = Command::new("modprobe").args(arguments).status()?;
    ensure!(status.success(), "modprobe {arguments:?} failed");
    Ok(())
}

/// Not `modprobe --remove`, which also unloads what the module needed: `bridge`, and every bridge.
pub fn unload(module: &str) -> Result<()> {
    ensure!(is_guest(), "modules are changed only in a guest");
    ensure!(
        Command::new("rmmod").arg(module).status()?.success(),
        "rmmod {module} failed"
    );
    Ok(())
}

/// A guest from before Linux 5.11, whose modules have no BTF to probe their functions with.
pub fn is_old_guest() -> bool {
    is_guest() && !Path::new("/sys/kernel/btf/overlay").exists()
}

pub fn is_linux(series: &str) -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    release.starts_with(&format!("{series}."))
}

pub fn has_bridge_netfilter() -> bool {
    Path::new("/proc/sys/net/bridge").exists()
}

pub fn require_bridge_netfilter() -> Result<()> {
    if has_bridge_netfilter() {
        return Ok(());
    }
    ensure!(
        is_guest(),
        "the lab needs br_netfilter, and loading it changes how this machine's own bridges \
         filter: run `modprobe br_netfilter` if that is fine, or use `cargo xtask vm`"
    );
    modprobe(&["br_netfilter"])
}
