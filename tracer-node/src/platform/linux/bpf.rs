//! The `bpf` system call, for what aya has no call for.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const BPF_OBJ_GET_INFO_BY_FD: libc::c_int = 15;

/// # Safety
///
/// `attributes` must be the command's part of `union bpf_attr`. Each address in it must stay valid
/// during the call, for as many bytes as the kernel reads or writes there.
pub(super) unsafe fn call<T>(command: libc::c_int, attributes: &mut T) -> io::Result<libc::c_long> {
    let place = std::ptr::from_mut(attributes);
    // SAFETY: the kernel stays within `size_of::<T>()` bytes, and the caller answers for the rest.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, place, size_of::<T>()) };
    Ok(nix::errno::Errno::result(result)?)
}

/// # Safety
///
/// As for [`call`], and the command must return a new descriptor.
pub(super) unsafe fn open<T>(command: libc::c_int, attributes: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the caller answers for the call, and nothing else owns the descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(call(command, attributes)? as i32)) }
}

/// The first `N` words of a map's or a program's `bpf_*_info`.
pub(super) fn info<const N: usize>(object: &OwnedFd) -> io::Result<[u32; N]> {
    #[repr(C)]
    struct Request {
        object: i32,
        len: u32,
        info: u64,
    }
    let mut words = [0; N];
    let mut request = Request {
        object: object.as_raw_fd(),
        len: size_of_val(&words) as u32,
        info: address_of(&mut words),
    };
    // SAFETY: the kernel writes at most `len` bytes to `words`, and follows no address in it, as
    // they are all zero.
    unsafe { call(BPF_OBJ_GET_INFO_BY_FD, &mut request)? };
    Ok(words)
}

pub(super) fn address_of<T>(buffer: &mut [T]) -> u64 {
    buffer.as_mut_ptr().expose_provenance() as u64
}
