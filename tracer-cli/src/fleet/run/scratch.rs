//! Room for captures that nobody asked to keep: memory, and past that a temporary directory.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use tempfile::TempDir;

/// Each holds a descriptor, and a process may have as few as 1,024.
const FILES_IN_MEMORY: usize = 256;
const BYTES_IN_MEMORY: u64 = 256 << 20;

pub struct Scratch {
    parent: PathBuf,
    directory: OnceLock<TempDir>,
    files_left: AtomicUsize,
    bytes_left: AtomicU64,
}

impl Scratch {
    pub fn new() -> Self {
        Self::within(std::env::temp_dir(), BYTES_IN_MEMORY)
    }

    pub fn within(parent: PathBuf, bytes_in_memory: u64) -> Self {
        Self {
            parent,
            directory: OnceLock::new(),
            files_left: FILES_IN_MEMORY.into(),
            bytes_left: bytes_in_memory.into(),
        }
    }

    /// Fails now if that many files are sure to need a directory that cannot be made.
    pub fn prepare_for(&self, files: usize) -> io::Result<()> {
        if files > FILES_IN_MEMORY {
            self.on_disk(OsStr::new(""))?;
        }
        Ok(())
    }

    /// A file, and a path that leads to it while it is open.
    pub fn in_memory(&self) -> Option<(File, PathBuf)> {
        let take = |left: usize| left.checked_sub(1);
        let taken = self
            .files_left
            .try_update(Ordering::Relaxed, Ordering::Relaxed, take);
        taken.ok().and_then(|_| memory_file())
    }

    pub fn take_memory(&self, bytes: u64) -> bool {
        let take = |left: u64| left.checked_sub(bytes);
        let taken = self
            .bytes_left
            .try_update(Ordering::Relaxed, Ordering::Relaxed, take);
        taken.is_ok()
    }

    pub fn on_disk(&self, name: &OsStr) -> io::Result<PathBuf> {
        if let Some(directory) = self.directory.get() {
            return Ok(directory.path().join(name));
        }
        let made = TempDir::with_prefix_in("nettrace-", &self.parent);
        let made = made.map_err(|error| self.explain(&error))?;
        Ok(self.directory.get_or_init(|| made).path().join(name))
    }

    pub fn explain(&self, error: &io::Error) -> io::Error {
        io::Error::other(format!(
            "the captures do not fit in memory, and {} cannot take them ({}); set TMPDIR to a \
             writable directory with room",
            self.parent.display(),
            error.kind()
        ))
    }
}

#[cfg(target_os = "linux")]
fn memory_file() -> Option<(File, PathBuf)> {
    use std::os::fd::AsRawFd;

    use nix::sys::memfd::{MFdFlags, memfd_create};

    let file = File::from(memfd_create("capture", MFdFlags::MFD_CLOEXEC).ok()?);
    let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    path.exists().then_some((file, path))
}

/// A Mac gives each user a temporary directory.
#[cfg(not(target_os = "linux"))]
fn memory_file() -> Option<(File, PathBuf)> {
    None
}
