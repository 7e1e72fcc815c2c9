//! What this process may do to this kernel, in words that say what to change.

use std::fs;

use anyhow::{Result, anyhow, ensure};
use nix::time::{ClockId, clock_gettime};

const CAP_NET_ADMIN: u32 = 12;
const CAP_SYS_ADMIN: u32 = 21;

/// The clock that stamps the probes' events.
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
    let status = fs::read_to_string("/proc/self/status")
        .map_err(|error| anyhow!("cannot read /proc ({error}); mount it and run this again"))?;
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

/// Says why the kernel refused the probes, without the verifier's log.
pub fn explain_refusal(error: &anyhow::Error) -> anyhow::Error {
    log::debug!("the kernel refused the probes: {error:?}");
    let lockdown = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    let details = format!("{error:?}");
    let code = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<std::io::Error>()?.raw_os_error());
    // securityfs is often not mounted; lockdown then shows as the helper being withdrawn.
    if lockdown.contains("[confidentiality]") || details.contains("func bpf_probe_read_kernel") {
        return anyhow!(
            "kernel lockdown (confidentiality) forbids eBPF to read packets; boot with \
             lockdown=integrity to trace"
        );
    }
    match code {
        Some(libc::EPERM) => anyhow!(
            "the kernel does not let this process load eBPF; run it as the node's own root, with \
             CAP_BPF and CAP_PERFMON and no seccomp filter"
        ),
        Some(libc::ENOSYS) => {
            anyhow!("this kernel was built without eBPF; tracing needs CONFIG_BPF_SYSCALL")
        }
        _ => anyhow!(
            "this kernel refused the probes; tracing needs Linux 5.10 or later (-vv shows why)"
        ),
    }
}
