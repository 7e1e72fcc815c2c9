//! The capture file: a header line, then one JSON record a line. `docs/capture-format.md`.

use std::fs::{File, Permissions};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Record;

const FORMAT: &str = "nettrace-capture";
const VERSION: u32 = 1;
const MAX_HEADER_LEN: u64 = 4096;
/// The longest record is a node with its rules.
const MAX_RECORD_LEN: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
    #[serde(default)]
    written_by: String,
}

/// Creates or empties a file that only its owner may read.
pub fn create_private(path: &Path) -> std::io::Result<File> {
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)?;
    // A file that was there already keeps its old mode otherwise.
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok(file)
}

pub struct Writer {
    /// Applied to each record before it is written.
    pub rewrite: Option<fn(&Record) -> Result<Record>>,
    path: PathBuf,
    file: BufWriter<File>,
    line: Vec<u8>,
    written: u64,
}

impl Writer {
    pub fn create(path: &Path) -> Result<Self> {
        let file =
            create_private(path).with_context(|| format!("cannot create {}", path.display()))?;
        let mut writer = Self {
            rewrite: None,
            path: path.to_owned(),
            file: BufWriter::with_capacity(1 << 16, file),
            line: Vec::new(),
            written: 0,
        };
        let written_by = env!("CARGO_PKG_VERSION").to_owned();
        writer.write_line(
            &Header {
                format: FORMAT.to_owned(),
                version: VERSION,
                written_by,
            },
            true,
            None,
        )?;
        Ok(writer)
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        self.write_within(record, None).map(drop)
    }

    /// Writes nothing, and returns false, if the record would take the file past `limit`.
    pub(super) fn write_within(&mut self, record: &Record, limit: Option<u64>) -> Result<bool> {
        let rewritten = self.rewrite.map(|rewrite| rewrite(record)).transpose()?;
        self.write_line(
            rewritten.as_ref().unwrap_or(record),
            matches!(record, Record::Clock { .. } | Record::End { .. }),
            limit,
        )
    }

    pub fn close(mut self) -> Result<()> {
        self.file
            .flush()
            .with_context(|| format!("cannot write to {}", self.path.display()))
    }

    fn write_line(
        &mut self,
        value: &impl Serialize,
        flush: bool,
        limit: Option<u64>,
    ) -> Result<bool> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, value)?;
        self.line.push(b'\n');
        let length = self.written + self.line.len() as u64;
        if limit.is_some_and(|limit| length > limit) {
            return Ok(false);
        }
        self.written = length;
        let mut write = || {
            self.file.write_all(&self.line)?;
            if flush { self.file.flush() } else { Ok(()) }
        };
        write().with_context(|| format!("cannot write to {}", self.path.display()))?;
        Ok(true)
    }
}

pub struct Reader {
    file: BufReader<File>,
    line_number: usize,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let mut reader = Self {
            file: BufReader::new(File::open(path)?),
            line_number: 0,
        };
        let line = reader.line(MAX_HEADER_LEN)?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let header = serde_json::from_slice::<Header>(line)
            .ok()
            .filter(|header| header.format == FORMAT);
        let Some(header) = header else {
            bail!("it is not a nettrace capture; make one with --write")
        };
        ensure!(
            header.version <= VERSION,
            "it is in format {}, from nettrace {}, and this one reads up to format {VERSION}; upgrade",
            header.version,
            header.written_by
        );
        Ok(reader)
    }

    /// The next record. A file cut short ends after its last whole one.
    pub fn next(&mut self) -> Result<Option<Record>> {
        loop {
            let line = self.line(MAX_RECORD_LEN)?;
            ensure!(
                (line.len() as u64) < MAX_RECORD_LEN,
                "line {} is over 1 GiB",
                self.line_number
            );
            match serde_json::from_slice(&line) {
                Ok(record) => return Ok(Some(record)),
                Err(_) if !line.ends_with(b"\n") => return Ok(None),
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(error) => bail!("line {} is damaged ({error})", self.line_number),
            }
        }
    }

    fn line(&mut self, limit: u64) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        self.file
            .by_ref()
            .take(limit)
            .read_until(b'\n', &mut line)?;
        self.line_number += 1;
        Ok(line)
    }
}
