//! Re-executes this program as the first process of new namespaces.
//!
//! When that process ends, the kernel ends every other one, and with them every link, rule and
//! mount. So the lab has no clean-up code, and no link to the machine's own network.

use std::env;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::geteuid;

use crate::host::on_a_thread;
use crate::machine::is_guest;

/// A directory that every host of the lab sees.
pub const SHARED: &str = "/run/lab";
/// The binary under test, at a path that any user may reach.
pub const NETTRACE: &str = "/run/lab/nettrace";
const TASK_VARIABLE: &str = "NETTRACE_LAB_TASK";

static GUEST_NETWORK: OnceLock<File> = OnceLock::new();

/// Runs this program again in a sandbox, where [`task`] returns `task`.
pub fn run(task: &str, output: fn() -> Stdio) -> Result<Output> {
    ensure!(
        geteuid().is_root(),
        "the lab makes namespaces: run it as root"
    );
    let mut command = Command::new(env::current_exe()?);
    command.env(TASK_VARIABLE, task).stdin(Stdio::null());
    command.stdout(output()).stderr(output());
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
    on_a_thread(move || {
        unshare(CloneFlags::CLONE_NEWPID)?;
        Ok(command.output()?)
    })
}

/// What this process was started to do, if it is the first of a sandbox.
pub fn task() -> Option<String> {
    env::var(TASK_VARIABLE)
        .ok()
        .filter(|_| std::process::id() == 1)
}

/// Cuts the sandbox's network and files off from the machine's. Call it before starting threads.
pub fn furnish() -> Result<()> {
    ensure!(task().is_some(), "a lab is built only in a sandbox");
    if is_guest() {
        let network = File::open("/proc/self/ns/net")?;
        GUEST_NETWORK.get_or_init(|| network);
    }
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)?;
    let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
    mount(None::<&str>, "/", None::<&str>, private, None::<&str>)?;
    mount_new("proc", "/proc")?;
    mount_new("tmpfs", "/run")?;
    fs::create_dir(SHARED)?;
    shadow_etc()?;
    let binary = binary_under_test();
    fs::write(NETTRACE, "")?;
    bind(&binary, NETTRACE).context("build nettrace, or name it in NETTRACE_BINARY")
}

/// A guest's first network namespace: the only one that shows the kernel-wide settings.
pub(crate) fn guest_network() -> Result<&'static File> {
    GUEST_NETWORK
        .get()
        .context("only a guest lends out its own network")
}

pub fn binary_under_test() -> PathBuf {
    let built = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/release/nettrace");
    env::var_os("NETTRACE_BINARY").map_or_else(|| built.into(), PathBuf::from)
}

/// Hosts mount their own files over two in /etc, which on the machine may be links into /run.
fn shadow_etc() -> Result<()> {
    fs::create_dir("/run/etc")?;
    fs::create_dir("/run/etc-work")?;
    let layers = Some("lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work");
    fs::write("/run/etc/resolv.conf", "")?;
    fs::write("/run/etc/hosts", "127.0.0.1 localhost\n")?;
    mount(
        Some("lab"),
        "/etc",
        Some("overlay"),
        MsFlags::empty(),
        layers,
    )
    .context("shadowing /etc")
}

pub fn mount_new(filesystem: &str, target: &str) -> Result<()> {
    mount(
        Some("lab"),
        target,
        Some(filesystem),
        MsFlags::empty(),
        None::<&str>,
    )
    .with_context(|| format!("mounting {filesystem} on {target}"))
}

pub fn bind(source: impl AsRef<Path>, target: &str) -> Result<()> {
    let source = source.as_ref();
    mount(
        Some(source),
        target,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .with_context(|| format!("mounting {} on {target}", source.display()))
}
