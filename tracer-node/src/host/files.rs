//! Reads files under another root: a container's, or the node's when nettrace runs in a pod.
//!
//! A pod controls its own files, so a link must not lead out of its root, and a pipe or a huge
//! file must not hold nettrace up.

use std::fs::File;
use std::io;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use encoding_rs::UTF_8;

use super::on_a_thread;
use crate::platform::{User, act_as_user, locate_in_root};

const MAX_FILE_LEN: u64 = 1 << 20;
const MAX_NAMES: usize = 1 << 16;

#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Root {
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self(directory.into())
    }

    pub fn of_process(pid: u32) -> Self {
        Self::at(format!("/proc/{pid}/root"))
    }

    /// Opens a regular file.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        reopen(self.locate(path.as_ref())?)
    }

    /// The text as glibc sees it, with any byte order mark left in.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read_bytes(path)?).into_owned())
    }

    /// The text in the encoding that its byte order mark names, or else UTF-8, without the mark.
    pub fn read_decoded(&self, path: impl AsRef<Path>) -> io::Result<String> {
        Ok(UTF_8.decode(&self.read_bytes(path)?).0.into_owned())
    }

    /// Fails as it would for a process of that user under this root.
    pub fn open_as(&self, user: &User, path: &str) -> io::Result<File> {
        let root = File::open(&self.0)?;
        on_a_thread(|| {
            act_as_user(user)?;
            reopen(locate_in_root(&root, path.as_ref())?)
        })
    }

    /// Opens a directory, to stand for itself.
    pub fn directory(&self, path: impl AsRef<Path>) -> io::Result<File> {
        File::open(descriptor_path(&self.locate(path.as_ref())?).join("."))
    }

    pub fn read_bytes(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        read_at_most(self.open(path)?, MAX_FILE_LEN)
    }

    /// The names in a directory, sorted; none if it cannot be read, or has too many.
    pub fn list(&self, path: impl AsRef<Path>) -> Vec<String> {
        self.list_at_most(path.as_ref(), MAX_NAMES)
    }

    fn list_at_most(&self, path: &Path, limit: usize) -> Vec<String> {
        let entries = self
            .locate(path)
            .and_then(|found| descriptor_path(&found).read_dir());
        let entries = entries.into_iter().flatten().flatten();
        let mut names: Vec<_> = entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .take(limit + 1)
            .collect();
        if names.len() > limit {
            return Vec::new();
        }
        names.sort();
        names
    }

    /// How long ago a file was last written.
    pub fn age(&self, path: impl AsRef<Path>) -> Option<Duration> {
        let modified = self.open(path).and_then(|it| it.metadata()?.modified());
        modified.ok()?.elapsed().ok()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.locate(path.as_ref()).is_ok()
    }

    /// Lends `action` a path to the file that needs no root, for a call that takes no descriptor.
    pub fn with_path<T>(
        &self,
        path: impl AsRef<Path>,
        action: impl FnOnce(&Path) -> T,
    ) -> io::Result<T> {
        let found = self.locate(path.as_ref())?;
        Ok(action(&descriptor_path(&found)))
    }

    fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        locate_in_root(&File::open(&self.0)?, path)
    }
}

/// `limit` is a whole number of MiB.
pub fn read_at_most(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!(
            "it is larger than {} MiB",
            limit >> 20
        )));
    }
    Ok(bytes)
}

fn reopen(found: OwnedFd) -> io::Result<File> {
    let found = File::from(found);
    if !found.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(descriptor_path(&found))
}

fn descriptor_path(descriptor: &impl AsRawFd) -> PathBuf {
    PathBuf::from(format!("/proc/self/fd/{}", descriptor.as_raw_fd()))
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn only_decoding_takes_a_byte_order_mark_away() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("file"), "\u{feff}text").unwrap();
    let root = Root::at(directory.path());
    assert_eq!(root.read("/file").unwrap(), "\u{feff}text");
    assert_eq!(root.read_decoded("/file").unwrap(), "text");
}

#[cfg(test)]
#[test]
fn an_endless_source_is_refused() {
    let error = read_at_most(io::repeat(0), 2 << 20).unwrap_err();
    assert_eq!(error.to_string(), "it is larger than 2 MiB");
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn a_directory_with_too_many_names_is_not_listed() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["b", "a"] {
        File::create(directory.path().join(name)).unwrap();
    }
    let list = |limit| Root::at(directory.path()).list_at_most("/".as_ref(), limit);
    assert_eq!(list(2), ["a", "b"]);
    assert!(list(1).is_empty());
}
