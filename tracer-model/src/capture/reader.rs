//! Reads the records of one file or stream, gzipped or not.

use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;

use super::format;
use super::header::{Header, MAX_HEADER_LEN, Part};
use crate::record::Record;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The longest record is a node with its rules.
const MAX_RECORD_LEN: u64 = 1 << 30;

pub struct Reader {
    pub part: Option<Part>,
    version: u32,
    text: Box<dyn BufRead>,
    line_number: usize,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(File::open(path)?)
    }

    pub fn new(bytes: impl Read + 'static) -> Result<Self> {
        let mut reader = Self {
            part: None,
            version: 0,
            text: unpack(bytes)?,
            line_number: 0,
        };
        let mut room = MAX_HEADER_LEN;
        loop {
            let line = reader.line(room)?;
            room -= line.len() as u64;
            let content = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line);
            if line.is_empty() || !content.trim_ascii().is_empty() {
                let header = Header::parse(content)?;
                (reader.part, reader.version) = (header.part, header.version);
                return Ok(reader);
            }
        }
    }

    /// The next record. A file cut short ends after its last whole one.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        loop {
            let line = self.line(MAX_RECORD_LEN)?;
            ensure!(
                (line.len() as u64) < MAX_RECORD_LEN,
                "line {} is over 1 GiB",
                self.line_number
            );
            let is_whole = line.ends_with(b"\n");
            if is_whole && line.trim_ascii().is_empty() {
                continue;
            }
            return match format::decode(self.version, &line) {
                Ok(record) => Ok(Some(record)),
                Err(_) if !is_whole => Ok(None),
                Err(error) => bail!("line {} is damaged ({error})", self.line_number),
            };
        }
    }

    fn line(&mut self, limit: u64) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        self.line_number += 1;
        match self.text.by_ref().take(limit).read_until(b'\n', &mut line) {
            // gzip that was cut short, as by SIGKILL.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(line),
            outcome => outcome
                .map(|_| line)
                .with_context(|| format!("line {} cannot be read", self.line_number)),
        }
    }
}

/// Whether `path` is a file with a capture in it, even one that this nettrace cannot replay.
pub fn holds_a_capture(path: &Path) -> io::Result<bool> {
    // Reading from a pipe would take from it.
    if !path.is_file() {
        return Ok(false);
    }
    let (text, mut start) = (unpack(File::open(path)?)?, Vec::new());
    match text.take(MAX_HEADER_LEN).read_to_end(&mut start) {
        Err(error) if error.raw_os_error().is_some() => Err(error),
        // Damaged gzip is judged by what came before the damage.
        _ => Ok(Header::is_at_the_start_of(&start)),
    }
}

fn unpack(mut bytes: impl Read + 'static) -> io::Result<Box<dyn BufRead>> {
    let mut magic = Vec::new();
    let mut start = bytes.by_ref().take(GZIP_MAGIC.len() as u64);
    start.read_to_end(&mut magic)?;
    let is_gzip = magic == GZIP_MAGIC;
    let whole = Cursor::new(magic).chain(bytes);
    Ok(match is_gzip {
        true => Box::new(BufReader::new(MultiGzDecoder::new(whole))),
        false => Box::new(BufReader::new(whole)),
    })
}
