//! What `replay` is given: files, directories of them, pipes and `-`.

use std::fs::File;
use std::io;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use tempfile::SpooledTempFile;

use super::reader::{Reader, holds_a_capture};

const STANDARD_INPUT: &str = "-";
/// Of a stream that is read again, what is past this goes to a temporary file that has no name.
const MAX_KEPT_IN_MEMORY: usize = 64 << 20;

pub struct Input {
    pub name: String,
    source: Source,
}

enum Source {
    File(PathBuf),
    Stream(Arc<Mutex<Stream>>),
}

struct Stream {
    rest: Box<dyn Read + Send>,
    /// What has been taken from it, if that will be wanted again.
    taken: Option<SpooledTempFile>,
}

/// One pass over a stream, from its start.
struct Pass {
    stream: Arc<Mutex<Stream>>,
    position: u64,
}

impl Input {
    /// Several inputs can each be read any number of times, and a lone one if it `is_read_again`.
    /// `on_stranger` is told of each thing in a directory that is no capture.
    pub fn all(
        paths: &[PathBuf],
        is_read_again: bool,
        mut on_stranger: impl FnMut(&Path),
    ) -> Result<Vec<Self>> {
        let dashes = paths.iter().filter(|path| is_standard_input(path));
        ensure!(dashes.count() < 2, "standard input can be named only once");
        let is_read_again = is_read_again || paths.len() > 1;
        let mut inputs = Vec::new();
        for path in paths {
            let found = Self::at(path, is_read_again, &mut on_stranger);
            inputs.extend(found.with_context(|| format!("cannot replay {}", path.display()))?);
        }
        Ok(inputs)
    }

    pub fn file(path: &Path) -> Self {
        Self {
            name: path.display().to_string(),
            source: Source::File(path.to_owned()),
        }
    }

    pub fn read(&self) -> Result<Reader> {
        match &self.source {
            Source::File(path) => Reader::open(path),
            Source::Stream(stream) => Reader::new(Pass {
                stream: stream.clone(),
                position: 0,
            }),
        }
    }

    fn at(path: &Path, is_read_again: bool, on_stranger: impl FnMut(&Path)) -> Result<Vec<Self>> {
        let (name, rest): (_, Box<dyn Read + Send>) = if is_standard_input(path) {
            ("standard input".to_owned(), Box::new(io::stdin()))
        } else if path.is_dir() {
            return Self::in_directory(path, on_stranger);
        } else if path.is_file() {
            return Ok(vec![Self::file(path)]);
        } else {
            (path.display().to_string(), Box::new(File::open(path)?))
        };
        let taken = is_read_again.then(|| SpooledTempFile::new(MAX_KEPT_IN_MEMORY));
        let source = Source::Stream(Arc::new(Mutex::new(Stream { rest, taken })));
        Ok(vec![Self { name, source }])
    }

    fn in_directory(directory: &Path, mut on_stranger: impl FnMut(&Path)) -> Result<Vec<Self>> {
        let entries = directory.read_dir()?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<Result<Vec<_>>>()?;
        paths.sort();
        let mut inputs = Vec::new();
        for path in paths {
            match holds_a_capture(&path).with_context(|| path.display().to_string())? {
                true => inputs.push(Self::file(&path)),
                false => on_stranger(&path),
            }
        }
        ensure!(!inputs.is_empty(), "there is no capture in that directory");
        Ok(inputs)
    }
}

fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == STANDARD_INPUT
}

impl Read for Pass {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut stream = self.stream.lock().unwrap_or_else(PoisonError::into_inner);
        let Stream { rest, taken } = &mut *stream;
        let Some(taken) = taken else {
            return rest.read(buffer);
        };
        taken.seek(SeekFrom::Start(self.position))?;
        let mut length = taken.read(buffer)?;
        if length == 0 {
            length = rest.read(buffer)?;
            taken.write_all(&buffer[..length]).map_err(|error| {
                io::Error::other(format!(
                    "it is read twice, and cannot be kept meanwhile ({error}); set TMPDIR to a \
                     directory with room, or give a file"
                ))
            })?;
        }
        self.position += length as u64;
        Ok(length)
    }
}
