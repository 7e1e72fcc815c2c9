//! Where the agents' captures land: a temporary directory, or the one that `--write` names.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use flate2::write::GzDecoder;
use tempfile::TempDir;

pub struct Spool {
    directory: PathBuf,
    _temporary: Option<TempDir>,
}

/// A capture on its way in. Unless it is kept, its file goes with it: a capture that was cut short
/// would be a false witness.
pub struct Incoming {
    pub path: PathBuf,
    pub failed_at: Option<SystemTime>,
    /// Closed once whole, as a cluster has more nodes than a process has descriptors.
    file: Option<GzDecoder<File>>,
    is_kept: bool,
}

impl Spool {
    pub fn new(kept_in: Option<&Path>) -> Result<Self> {
        let Some(directory) = kept_in else {
            let temporary = TempDir::with_prefix("nettrace-");
            let temporary = temporary.context("cannot make a temporary directory")?;
            return Ok(Self {
                directory: temporary.path().to_owned(),
                _temporary: Some(temporary),
            });
        };
        let make = || {
            let mut builder = DirBuilder::new();
            builder.recursive(true).mode(0o700).create(directory)?;
            fs::read_dir(directory)
        };
        let shown = directory.display();
        let mut entries = make().with_context(|| format!("cannot use {shown} as a directory"))?;
        ensure!(
            entries.next().is_none(),
            "{shown} is not empty, and two runs' captures must not mix; name a new directory"
        );
        Ok(Self {
            directory: directory.to_owned(),
            _temporary: None,
        })
    }

    /// The path of a node's captures, but for their ending.
    pub fn stem(&self, node: &str, role: &str) -> PathBuf {
        let node = node.replace(
            |c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c),
            "_",
        );
        self.directory.join(format!("{node}.{role}"))
    }
}

impl Incoming {
    pub fn create(stem: &Path, number: usize, failed_at: Option<SystemTime>) -> io::Result<Self> {
        let mut path = stem.as_os_str().to_owned();
        if number > 0 {
            path.push(format!("-{number}"));
        }
        path.push(".capture");
        let mut options = File::options();
        let file = options.write(true).create_new(true).mode(0o600);
        Ok(Self {
            file: Some(GzDecoder::new(file.open(&path)?)),
            path: path.into(),
            failed_at,
            is_kept: false,
        })
    }

    /// Returns the file's length so far.
    pub fn append(&mut self, gzipped: &[u8]) -> io::Result<u64> {
        let file = self.file.as_mut().ok_or(io::ErrorKind::InvalidData)?;
        file.write_all(gzipped)?;
        Ok(file.get_ref().metadata()?.len())
    }

    /// Fails unless the checksum is right.
    pub fn close(&mut self) -> io::Result<()> {
        self.file
            .take()
            .map_or(Ok(()), |file| file.finish().map(drop))
    }

    pub fn keep(&mut self) -> PathBuf {
        self.is_kept = true;
        self.path.clone()
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = fs::remove_file(&self.path);
        }
    }
}
