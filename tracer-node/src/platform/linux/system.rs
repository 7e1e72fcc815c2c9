//! Namespaces, netlink and the like. A change of namespace is the calling thread's alone.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use netlink_sys::{Socket, SocketAddr};
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::Mode;
use nix::sys::statfs::{NSFS_MAGIC, fstatfs};
use nix::time::{ClockId, clock_gettime};

pub fn open_netlink(protocol: isize) -> io::Result<Socket> {
    let socket = Socket::new(protocol)?;
    // This binds it too.
    socket.connect(&SocketAddr::new(0, 0))?;
    Ok(socket)
}

pub fn is_namespace(file: &File) -> io::Result<bool> {
    Ok(fstatfs(file)?.filesystem_type() == NSFS_MAGIC)
}

pub fn enter_network_namespace(namespace: impl AsFd) -> io::Result<()> {
    Ok(setns(namespace, CloneFlags::CLONE_NEWNET)?)
}

pub fn enter_new_network_namespace() -> io::Result<()> {
    Ok(unshare(CloneFlags::CLONE_NEWNET)?)
}

pub fn enter_hostname_namespace(namespace: impl AsFd) -> io::Result<()> {
    Ok(setns(namespace, CloneFlags::CLONE_NEWUTS)?)
}

pub fn since_boot() -> io::Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_BOOTTIME)?.into())
}

/// A handle on `path` that opens nothing, with links resolved as if `root` were `/`.
pub fn locate_in_root(root: &File, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
    let how = OpenHow::new()
        .flags(flags)
        .resolve(ResolveFlag::RESOLVE_IN_ROOT);
    loop {
        return Ok(match openat2(root, path, how) {
            // A rename or a mount raced with the look-up.
            Err(Errno::EAGAIN) => continue,
            // Before Linux 5.6, an absolute link resolves against our own root.
            Err(Errno::ENOSYS) => openat(
                root,
                path.strip_prefix("/").unwrap_or(path),
                flags,
                Mode::empty(),
            )?,
            found => found?,
        });
    }
}

pub fn enter_cgroup_namespace(namespace: impl AsFd) -> io::Result<()> {
    Ok(setns(namespace, CloneFlags::CLONE_NEWCGROUP)?)
}
