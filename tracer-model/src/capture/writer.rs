//! Writes the records of one file, gzipped if its name ends in `.gz`.

use std::fs::File;
use std::io;
use std::io::Write;
use std::mem::take;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

use super::destination::{create_private, make_empty_and_private, open_untouched};
use super::header::{Header, Part};
use crate::record::Record;

const BUFFER_LEN: usize = 1 << 16;

pub struct Writer {
    /// Applied to each record before it is written.
    pub rewrite: Option<fn(&Record) -> Record>,
    path: PathBuf,
    file: File,
    /// The file still has its old contents.
    is_holding_back: bool,
    /// The lines that are not in the file yet.
    waiting: Vec<u8>,
    is_gzipped: bool,
    /// The gzip member that has begun and not ended.
    member: Option<GzEncoder<Vec<u8>>>,
    written: u64,
}

impl Writer {
    /// Refuses a path that holds a capture.
    pub fn create(path: &Path) -> Result<Self> {
        Self::create_part(path, None)
    }

    pub fn create_part(path: &Path, part: Option<Part>) -> Result<Self> {
        Self::start(path, create_private(path), part)
    }

    /// For a live run. What `path` holds stays until the run has something more than the node to
    /// tell of, so one that fails at its start costs nothing.
    pub(super) fn replace(path: &Path, part: Option<Part>) -> Result<Self> {
        Self::start(path, open_untouched(path).map_err(Into::into), part)
    }

    fn start(path: &Path, file: Result<File>, part: Option<Part>) -> Result<Self> {
        let file = file.with_context(|| format!("cannot create {}", path.display()))?;
        let mut writer = Self {
            rewrite: None,
            path: path.to_owned(),
            file,
            is_holding_back: true,
            waiting: Vec::new(),
            is_gzipped: path.extension().is_some_and(|ending| ending == "gz"),
            member: None,
            written: 0,
        };
        writer.add_line(&Header::new(part), None)?;
        if writer.file.metadata()?.len() == 0 {
            writer.flush(false)?;
        }
        Ok(writer)
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        self.write_within(record, None).map(drop)
    }

    /// Writes nothing, and returns false, if the record could take the file past `limit`.
    pub(super) fn write_within(&mut self, record: &Record, limit: Option<u64>) -> Result<bool> {
        let rewritten = self.rewrite.map(|rewrite| rewrite(record));
        if !self.add_line(rewritten.as_ref().unwrap_or(record), limit)? {
            return Ok(false);
        }
        let is_due = match record {
            Record::Clock { .. } | Record::End { .. } => true,
            Record::Probe(_) if self.is_holding_back => true,
            _ => !self.is_holding_back && self.waiting.len() >= BUFFER_LEN,
        };
        if is_due {
            self.flush(matches!(record, Record::End { .. }))?;
        }
        Ok(true)
    }

    pub fn close(mut self) -> Result<()> {
        self.flush(true)
    }

    fn add_line(&mut self, value: &impl Serialize, limit: Option<u64>) -> Result<bool> {
        let before = self.waiting.len();
        let outcome = serde_json::to_writer(&mut self.waiting, value);
        self.waiting.push(b'\n');
        // What waits counts in full, since its size in gzip is not known yet.
        let fits = limit.is_none_or(|limit| self.written + self.waiting.len() as u64 <= limit);
        if !fits || outcome.is_err() {
            self.waiting.truncate(before);
        }
        Ok(outcome.map(|()| fits)?)
    }

    fn flush(&mut self, is_the_end: bool) -> Result<()> {
        let mut flush = || {
            let lines = take(&mut self.waiting);
            if self.is_holding_back {
                make_empty_and_private(&self.file)?;
                self.is_holding_back = false;
            }
            let bytes = self.pack(lines, is_the_end)?;
            self.written += bytes.len() as u64;
            self.file.write_all(&bytes)
        };
        let outcome = flush();
        // Anything written after a hole would make what came before it unreadable.
        self.member.take_if(|_| outcome.is_err());
        outcome.with_context(|| format!("cannot write to {}", self.path.display()))
    }

    /// All of `lines` can be read back from the result, even if nothing ever follows it.
    fn pack(&mut self, lines: Vec<u8>, is_the_end: bool) -> io::Result<Vec<u8>> {
        if !self.is_gzipped || (lines.is_empty() && self.member.is_none()) {
            return Ok(lines);
        }
        let begin = || GzEncoder::new(Vec::new(), Compression::fast());
        let mut member = self.member.take().unwrap_or_else(begin);
        member.write_all(&lines)?;
        if is_the_end {
            return member.finish();
        }
        member.flush()?;
        Ok(take(self.member.insert(member).get_mut()))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if !self.is_holding_back {
            // Whoever cares for the error writes `End`, or calls `close`.
            let _ = self.flush(true);
        }
    }
}
