//! Where the agents' captures land: the directory that `--write` names, or else scratch space.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use flate2::write::GzDecoder;

use super::scratch::Scratch;

#[derive(Clone)]
pub enum Spool {
    Kept(PathBuf),
    Scratch(Arc<Scratch>),
}

/// Where the captures of one conversation go.
pub struct Slot {
    spool: Spool,
    stem: String,
}

/// A capture on its way in. Unless it is kept, its file goes with it: a capture that was cut short
/// would pass for packets that were lost.
pub struct Incoming {
    /// `None` once it is whole.
    unzipper: Option<GzDecoder<Vec<u8>>>,
    spool: Spool,
    name: String,
    path: PathBuf,
    /// One on disk is closed once whole, as a cluster has more nodes than a process has descriptors.
    file: Option<File>,
    length: u64,
    is_in_memory: bool,
    is_kept: bool,
}

impl Spool {
    pub fn new(kept_in: Option<&Path>, expected_captures: usize) -> Result<Self> {
        let Some(directory) = kept_in else {
            let scratch = Scratch::new();
            scratch.prepare_for(expected_captures)?;
            return Ok(Self::Scratch(Arc::new(scratch)));
        };
        make_empty_directory(directory)?;
        Ok(Self::Kept(directory.to_owned()))
    }

    pub fn slot(&self, node: &str, role: &str) -> Slot {
        let node = node.replace(
            |c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c),
            "_",
        );
        Slot {
            spool: self.clone(),
            stem: format!("{node}.{role}"),
        }
    }

    fn scratch(&self) -> Option<&Scratch> {
        match self {
            Self::Kept(_) => None,
            Self::Scratch(scratch) => Some(scratch),
        }
    }

    fn on_disk(&self, name: &str) -> io::Result<(File, PathBuf)> {
        let path = match self {
            Self::Kept(directory) => directory.join(name),
            Self::Scratch(scratch) => scratch.on_disk(name.as_ref())?,
        };
        let mut options = File::options();
        let file = options.write(true).create_new(true).mode(0o600).open(&path);
        Ok((file.map_err(|error| self.explain(error))?, path))
    }

    fn explain(&self, error: io::Error) -> io::Error {
        self.scratch().map(|it| it.explain(&error)).unwrap_or(error)
    }
}

pub fn make_empty_directory(directory: &Path) -> Result<()> {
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
    Ok(())
}

impl Slot {
    pub fn create(&self, number: usize) -> io::Result<Incoming> {
        let name = match number {
            0 => format!("{}.capture", self.stem),
            _ => format!("{}-{number}.capture", self.stem),
        };
        let in_memory = self.spool.scratch().and_then(Scratch::in_memory);
        let is_in_memory = in_memory.is_some();
        let (file, path) = in_memory.map_or_else(|| self.spool.on_disk(&name), Ok)?;
        Ok(Incoming {
            unzipper: Some(GzDecoder::new(Vec::new())),
            spool: self.spool.clone(),
            name,
            path,
            file: Some(file),
            length: 0,
            is_in_memory,
            is_kept: false,
        })
    }
}

impl Incoming {
    /// Returns the capture's length so far.
    pub fn append(&mut self, mut gzipped: &[u8]) -> io::Result<u64> {
        // A step at a time, since a little can unzip to a lot.
        while !gzipped.is_empty() {
            let unzipper = self.unzipper.as_mut().ok_or(io::ErrorKind::InvalidData)?;
            match unzipper.write(gzipped)? {
                0 => return Err(io::ErrorKind::InvalidData.into()),
                taken => gzipped = &gzipped[taken..],
            }
            let plain = std::mem::take(unzipper.get_mut());
            self.store(&plain)?;
        }
        Ok(self.length)
    }

    /// Fails unless the checksum is right.
    pub fn close(&mut self) -> io::Result<()> {
        if let Some(unzipper) = self.unzipper.take() {
            self.store(&unzipper.finish()?)?;
        }
        self.file.take_if(|_| !self.is_in_memory);
        Ok(())
    }

    pub fn keep(mut self) -> Self {
        self.is_kept = true;
        self
    }

    /// Unless it is kept in the directory of `--write`, the path lasts only as long as this does.
    pub fn path(&self) -> &PathBuf {
        &self.path
    }

    fn store(&mut self, plain: &[u8]) -> io::Result<()> {
        let length = plain.len() as u64;
        let has_room = |scratch: &Scratch| scratch.take_memory(length);
        if self.is_in_memory && !self.spool.scratch().is_some_and(has_room) {
            self.move_to_disk()?;
        }
        let file = self.file.as_mut().ok_or(io::ErrorKind::InvalidData)?;
        self.length += length;
        file.write_all(plain)
            .map_err(|error| self.spool.explain(error))
    }

    fn move_to_disk(&mut self) -> io::Result<()> {
        let (mut file, path) = self.spool.on_disk(&self.name)?;
        let copied = io::copy(&mut File::open(&self.path)?, &mut file);
        (self.file, self.path, self.is_in_memory) = (Some(file), path, false);
        copied.map(drop).map_err(|error| self.spool.explain(error))
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if !self.is_kept && !self.is_in_memory {
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    const MEMORY: u64 = 100_000;

    fn round_trip(temporary: &Path, length: usize) -> io::Result<()> {
        let plain = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..4)).take(length));
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&plain)?;
        let spool = Spool::Scratch(Scratch::within(temporary.to_owned(), MEMORY).into());
        let mut capture = spool.slot("node", "probe").create(0)?;
        capture.append(&gzip.finish()?)?;
        capture.close()?;
        assert!(fs::read(capture.path())? == plain);
        Ok(())
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_small_capture_needs_no_directory() {
        round_trip(Path::new("/dev/null/nowhere"), 90_000).unwrap();
    }

    #[test]
    fn a_large_capture_moves_to_disk_and_leaves_nothing_there() {
        let temporary = tempfile::tempdir().unwrap();
        round_trip(temporary.path(), 900_000).unwrap();
        assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn where_a_directory_is_needed_the_error_names_tmpdir() {
        let nowhere = Path::new("/dev/null/nowhere");
        let many_nodes = Scratch::within(nowhere.to_owned(), MEMORY).prepare_for(1000);
        for outcome in [round_trip(nowhere, 900_000), many_nodes] {
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains("set TMPDIR") && error.contains("/dev/null/nowhere"));
        }
    }
}
