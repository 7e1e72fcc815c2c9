//! Keeps a long watch's capture under a size: in FILE, and before that in FILE.1.

use std::mem::discriminant;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Record, Writer};

const ENDED: &str = "This capture reached its size limit, and went on in another file.";
const CONTINUED: &str =
    "This capture continues an earlier file, so it holds only the latest part of the watch.";
/// Kept free for the records that end a file.
const ENDING_LEN: u64 = 1024;

pub struct Rotation {
    path: PathBuf,
    create: fn(&Path) -> Result<Writer>,
    writer: Writer,
    /// Of one file. A pipe or a device has none.
    limit: Option<u64>,
    /// What makes each file replay alone.
    preamble: Vec<Record>,
    clock_ns: u64,
}

impl Rotation {
    pub fn new(
        path: &Path,
        create: fn(&Path) -> Result<Writer>,
        total: Option<u64>,
    ) -> Result<Self> {
        let writer = create(path)?;
        let is_a_file = path.symlink_metadata().is_ok_and(|found| found.is_file());
        Ok(Self {
            path: path.to_owned(),
            create,
            writer,
            limit: total
                .filter(|_| is_a_file)
                .map(|total| (total / 2).saturating_sub(ENDING_LEN)),
            preamble: Vec::new(),
            clock_ns: 0,
        })
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        if !self.writer.write_within(record, self.limit)? {
            self.rotate(record)?;
        }
        match record {
            Record::Clock { time_ns } => self.clock_ns = *time_ns,
            Record::Question(_)
            | Record::Visibility(_)
            | Record::Node(_)
            | Record::Scope(_)
            | Record::Sampling { .. } => {
                self.preamble
                    .retain(|old| discriminant(old) != discriminant(record));
                self.preamble.push(record.clone());
            }
            _ => {}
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
        self.writer.write(&Record::Note(ENDED.to_owned()))?;
        self.writer.write(&Record::End {
            time_ns: self.clock_ns,
        })?;
        let older = self.path.with_added_extension("1");
        std::fs::rename(&self.path, &older)
            .with_context(|| format!("cannot create {}", older.display()))?;
        self.writer = (self.create)(&self.path)?;
        let note = Record::Note(CONTINUED.to_owned());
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
