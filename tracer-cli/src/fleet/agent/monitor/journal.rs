//! The latest failed journeys, each a small gzipped capture, in a directory that an agent started
//! by exec can read.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use tracer_diagnose::finding::Cause;
use tracer_model::capture::Writer;
use tracer_model::record::Record;

const DIRECTORY: &str = "/run/nettrace";
/// As old as the monitor's latest start.
const MARKER: &str = "/run/nettrace/monitoring";
const MAX_ENTRIES: usize = 16;
/// So that a frequent fault does not push a rare one out.
const MAX_PER_CAUSE: usize = 3;
/// Half of the volume.
const MAX_BYTES: u64 = 32 << 20;
/// Each entry holds the whole node, which takes a while to write.
const MIN_GAP_PER_CAUSE: Duration = Duration::from_secs(10);

pub struct Journal {
    queue: SyncSender<(&'static Cause, Vec<Record>)>,
    last_added: HashMap<&'static Cause, Instant>,
}

/// A file named `MILLISECONDS.CAUSE.gz`.
struct Entry {
    time: SystemTime,
    cause: String,
    path: PathBuf,
}

impl Journal {
    pub fn start() -> Result<Self> {
        File::create(MARKER).with_context(|| format!("cannot write to {DIRECTORY}"))?;
        let (queue, waiting) = mpsc::sync_channel::<(&'static Cause, Vec<Record>)>(MAX_ENTRIES);
        std::thread::spawn(move || {
            for (cause, records) in waiting {
                if let Err(error) = store(Path::new(DIRECTORY), cause, &records) {
                    eprintln!("nettrace: cannot keep a journey: {error:#}");
                }
            }
        });
        Ok(Self {
            queue,
            last_added: HashMap::new(),
        })
    }

    pub fn offer(&mut self, cause: &'static Cause, records: impl FnOnce() -> Vec<Record>) {
        let last = self.last_added.get(&cause);
        if last.is_none_or(|last| last.elapsed() >= MIN_GAP_PER_CAUSE) {
            self.last_added.insert(cause, Instant::now());
            let _ = self.queue.try_send((cause, records()));
        }
    }

    pub fn since() -> Result<SystemTime> {
        let marked = fs::metadata(MARKER).and_then(|marker| marker.modified());
        marked
            .ok()
            .context("it is not in monitor mode, which `nettrace fleet install --monitor` turns on")
    }

    /// Their gzipped captures.
    pub fn entries() -> impl Iterator<Item = Vec<u8>> {
        let entries = newest_first(Path::new(DIRECTORY)).into_iter();
        entries.filter_map(|entry| fs::read(entry.path).ok())
    }
}

fn store(directory: &Path, cause: &'static Cause, records: &[Record]) -> Result<()> {
    let name = format!("{}.{cause}.gz", UNIX_EPOCH.elapsed()?.as_millis());
    let draft = directory.join("draft.gz");
    // One may be left from a monitor that was killed.
    File::create(&draft)?;
    let mut writer = Writer::create(&draft)?;
    records.iter().try_for_each(|record| writer.write(record))?;
    writer.close()?;
    fs::rename(draft, directory.join(name))?;
    prune(directory)
}

fn prune(directory: &Path) -> Result<()> {
    let (mut kept, mut bytes) = (Vec::new(), 0);
    for entry in newest_first(directory) {
        let length = fs::metadata(&entry.path)?.len();
        let alike = kept.iter().filter(|cause| **cause == entry.cause).count();
        if alike < MAX_PER_CAUSE && kept.len() < MAX_ENTRIES && bytes + length <= MAX_BYTES {
            kept.push(entry.cause);
            bytes += length;
        } else {
            fs::remove_file(entry.path)?;
        }
    }
    Ok(())
}

fn newest_first(directory: &Path) -> Vec<Entry> {
    let entry = |path: PathBuf| {
        let name = path.file_name()?.to_str()?.strip_suffix(".gz")?;
        let (milliseconds, cause) = name.split_once('.')?;
        Some(Entry {
            time: UNIX_EPOCH + Duration::from_millis(milliseconds.parse().ok()?),
            cause: cause.to_owned(),
            path: path.clone(),
        })
    };
    let files = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut entries: Vec<_> = files.filter_map(|file| entry(file.path())).collect();
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.time));
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frequent_fault_leaves_room_for_an_old_rare_one() {
        let directory = tempfile::tempdir().unwrap();
        let frequent = (2..40).map(|time| format!("{time}.no-listener.gz"));
        for name in frequent.chain(["1.conntrack-full.gz".to_owned()]) {
            fs::write(directory.path().join(name), "").unwrap();
        }
        prune(directory.path()).unwrap();
        let times = newest_first(directory.path()).into_iter();
        let times = times.map(|entry| entry.time.duration_since(UNIX_EPOCH).unwrap().as_millis());
        assert_eq!(times.collect::<Vec<_>>(), [39, 38, 37, 1]);
    }
}
