//! Keeps a long watch's capture under a size: in FILE, and before that in FILE.1.

use std::mem::discriminant;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Writer;
use super::header::Part;
use super::reader::holds_a_capture;
use crate::record::{Note, Record};

/// Kept free for the records that end a file.
const ENDING_LEN: u64 = 1024;

pub struct Rotation {
    path: PathBuf,
    prepare: fn(Writer) -> Result<Writer>,
    writer: Writer,
    part: Option<Part>,
    /// Of one file. A pipe or a device has none.
    limit: Option<u64>,
    /// What makes each file replay alone.
    preamble: Vec<Record>,
    clock_ns: u64,
}

impl Rotation {
    /// The only way to replace a capture. Each file's writer goes through `prepare`.
    pub fn new(
        path: &Path,
        prepare: fn(Writer) -> Result<Writer>,
        total: Option<u64>,
    ) -> Result<Self> {
        let is_a_file = path
            .symlink_metadata()
            .ok()
            .is_none_or(|found| found.is_file());
        let limit = total
            .filter(|_| is_a_file)
            .map(|total| (total / 2).saturating_sub(ENDING_LEN));
        if limit.is_some() {
            require_older_file_free(path)?;
        }
        let part = limit.map(|_| Part::first());
        Ok(Self {
            path: path.to_owned(),
            prepare,
            writer: prepare(Writer::replace(path, part)?)?,
            part,
            limit,
            preamble: Vec::new(),
            clock_ns: 0,
        })
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        if !self.writer.write_within(record, self.limit)? {
            self.rotate(record)?;
        }
        if let Record::Clock { time_ns } = record {
            self.clock_ns = *time_ns;
        } else if describes_the_run(record) {
            self.preamble
                .retain(|old| discriminant(old) != discriminant(record));
            self.preamble.push(record.clone());
        }
        Ok(())
    }

    fn rotate(&mut self, record: &Record) -> Result<()> {
        let too_small = || {
            format!(
                "{} cannot hold this node's description; raise --max-size",
                self.path.display()
            )
        };
        ensure!(self.clock_ns > 0, too_small());
        require_older_file_free(&self.path)?;
        self.writer
            .write(&Record::Note(Note::GoesOnInAnotherFile))?;
        self.writer.write(&Record::End {
            time_ns: self.clock_ns,
        })?;
        let older = older_file(&self.path);
        std::fs::rename(&self.path, &older)
            .with_context(|| format!("cannot create {}", older.display()))?;
        self.part = self.part.map(Part::next);
        self.writer = (self.prepare)(Writer::create_part(&self.path, self.part)?)?;
        let note = Record::Note(Note::ContinuesAnotherFile);
        let kept = self
            .preamble
            .iter()
            .filter(|old| discriminant(*old) != discriminant(record));
        for one in kept.chain([&note, record]) {
            // With less than half of it free, a file would be rotated again at once.
            ensure!(
                self.writer
                    .write_within(one, self.limit.map(|limit| limit / 2))?,
                too_small()
            );
        }
        Ok(())
    }
}

pub fn older_file(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

fn require_older_file_free(path: &Path) -> Result<()> {
    let older = older_file(path);
    let is_a_capture =
        holds_a_capture(&older).with_context(|| format!("cannot read {}", older.display()))?;
    ensure!(
        is_a_capture || older.symlink_metadata().is_err(),
        "{} is no capture, and a long watch would put its older part there; move it, or give \
         --write another name",
        older.display()
    );
    Ok(())
}

pub(super) fn describes_the_run(record: &Record) -> bool {
    matches!(
        record,
        Record::Question(_)
            | Record::Visibility(_)
            | Record::Node(_)
            | Record::Scope(_)
            | Record::Sampling { .. }
    )
}
