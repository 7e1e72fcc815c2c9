//! Makes a socket or an open file somebody else's. Both keep the identity that they were made with.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Gid, Pid, Uid, setfsgid, setfsuid};
use socket2::{Domain, Socket, Type};

use crate::platform::User;

/// For the calling thread alone. Rules, routes and file permissions all go by the filesystem ids,
/// and changing only those keeps the capabilities that a raw socket needs.
pub fn act_as_user(user: &User) -> io::Result<()> {
    // SAFETY: the kernel reads that many ids from a live slice. libc's wrapper would change every
    // thread's groups.
    let result =
        unsafe { libc::syscall(libc::SYS_setgroups, user.groups.len(), user.groups.as_ptr()) };
    Errno::result(result)?;
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    // These report no error. Each returns the id from before, so a second call tells.
    let (_, _) = (setfsgid(gid), setfsuid(uid));
    match (setfsgid(gid), setfsuid(uid)) == (gid, uid) {
        true => Ok(()),
        false => Err(Errno::EPERM.into()),
    }
}

/// A thread cannot join a cgroup alone. So a process is born there, makes the socket in the table
/// of files that it shares with this one, and ends.
pub fn socket_in_cgroup(
    cgroup: &File,
    user: Option<&User>,
    (domain, kind, protocol): (Domain, Type, i32),
) -> io::Result<Socket> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;

    /// The kernel's `struct clone_args`.
    #[repr(C)]
    #[derive(Default)]
    struct Arguments {
        flags: u64,
        unused: [u64; 9],
        cgroup: u64,
    }

    let slot = OwnedFd::from(cgroup.try_clone()?);
    let arguments = Arguments {
        flags: libc::CLONE_FILES as u64 | CLONE_INTO_CGROUP,
        cgroup: cgroup.as_raw_fd() as u64,
        ..Arguments::default()
    };
    let fill_the_slot = || -> io::Result<()> {
        user.map(act_as_user).transpose()?;
        let socket = Socket::new(domain, kind, Some(protocol.into()))?;
        // SAFETY: both descriptors are open, and `slot` goes on owning its number.
        let result = unsafe { libc::dup3(socket.as_raw_fd(), slot.as_raw_fd(), libc::O_CLOEXEC) };
        Ok(Errno::result(result).map(drop)?)
    };
    // SAFETY: as after `fork`, the child has a copy of this thread alone. It only makes system
    // calls, allocating and locking nothing, and then exits.
    let child = unsafe {
        let child = libc::syscall(
            libc::SYS_clone3,
            &raw const arguments,
            size_of::<Arguments>(),
        );
        if child == 0 {
            let error = fill_the_slot().err();
            libc::_exit(error.map_or(0, |error| error.raw_os_error().unwrap_or(libc::EIO)));
        }
        Pid::from_raw(Errno::result(child)? as i32)
    };
    loop {
        return match waitpid(child, Some(WaitPidFlag::__WALL)) {
            Err(Errno::EINTR) => continue,
            Ok(WaitStatus::Exited(_, 0)) => Ok(slot.into()),
            Ok(WaitStatus::Exited(_, errno)) => Err(io::Error::from_raw_os_error(errno)),
            Ok(_) => Err(io::ErrorKind::Interrupted.into()),
            Err(errno) => Err(errno.into()),
        };
    }
}
