//! The incidents and a journey for each, in a directory that an agent started by exec can read.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tracer_model::capture::Writer;
use tracer_model::record::{Incident, Record};
use tracer_model::text::Id;

const DIRECTORY: &str = "/run/nettrace";
const LIST: &str = "incidents.json";
/// Each holds the whole node, and a client reads those of every node.
const MAX_JOURNEYS: usize = 16;
/// Half of the volume.
const MAX_BYTES: u64 = 32 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct List {
    /// The monitor's latest start.
    pub started_unix_ms: u64,
    pub forgotten_until_ms: u64,
    pub incidents: Vec<Incident>,
}

enum Entry {
    Journey(Id, Vec<Record>),
    List(List),
}

/// Writes on a thread of its own, away from the ring buffer.
pub struct Journal(SyncSender<Entry>);

impl Journal {
    pub fn start(list: &List) -> Result<Self> {
        let directory = Path::new(DIRECTORY);
        store_list(directory, list).with_context(|| format!("cannot write to {DIRECTORY}"))?;
        let (queue, waiting) = mpsc::sync_channel(MAX_JOURNEYS);
        std::thread::spawn(move || {
            for entry in waiting {
                let stored = match entry {
                    Entry::Journey(id, records) => store_journey(directory, &id, &records),
                    Entry::List(list) => store_list(directory, &list),
                };
                if let Err(error) = stored {
                    eprintln!("nettrace: cannot keep an incident: {error:#}");
                }
            }
        });
        Ok(Self(queue))
    }

    /// It is dropped if too many wait.
    pub fn offer_journey(&self, id: &Id, records: Vec<Record>) {
        let _ = self.0.try_send(Entry::Journey(id.clone(), records));
    }

    /// Returns whether it was taken.
    pub fn offer_list(&self, list: List) -> bool {
        self.0.try_send(Entry::List(list)).is_ok()
    }

    pub fn list() -> Result<List> {
        let text = fs::read(Path::new(DIRECTORY).join(LIST)).ok();
        let text = text.context("it is not in monitor mode, which `install --monitor` turns on")?;
        Ok(serde_json::from_slice(&text)?)
    }

    /// It may not exist.
    pub fn journey(id: &Id) -> PathBuf {
        journey_in(Path::new(DIRECTORY), id)
    }
}

fn journey_in(directory: &Path, id: &Id) -> PathBuf {
    directory.join(format!("{id}.gz"))
}

fn store_journey(directory: &Path, id: &Id, records: &[Record]) -> Result<()> {
    let draft = directory.join("draft.gz");
    // One may be left from a monitor that was killed.
    File::create(&draft)?;
    let mut writer = Writer::create(&draft)?;
    records.iter().try_for_each(|record| writer.write(record))?;
    writer.close()?;
    Ok(fs::rename(draft, journey_in(directory, id))?)
}

fn store_list(directory: &Path, list: &List) -> Result<()> {
    let draft = directory.join("draft.json");
    fs::write(&draft, serde_json::to_vec(list)?)?;
    fs::rename(draft, directory.join(LIST))?;
    prune(directory, &list.incidents)
}

/// What has not healed keeps its journey first, and then the latest.
fn prune(directory: &Path, incidents: &[Incident]) -> Result<()> {
    let mut by_need = Vec::from_iter(incidents);
    by_need.sort_by_key(|it| (it.state, std::cmp::Reverse(it.last_unix_ms)));
    let (mut kept, mut bytes) = (Vec::new(), 0);
    for path in by_need.into_iter().map(|it| journey_in(directory, &it.id)) {
        if let Ok(file) = fs::metadata(&path)
            && kept.len() < MAX_JOURNEYS
            && bytes + file.len() <= MAX_BYTES
        {
            bytes += file.len();
            kept.push(path);
        }
    }
    for path in fs::read_dir(directory)?.flatten().map(|file| file.path()) {
        if path.extension().is_some_and(|it| it == "gz") && !kept.contains(&path) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tracer_model::record::IncidentState::{Failing, Healed};

    use super::*;

    #[test]
    fn an_old_incident_that_still_fails_keeps_its_journey() {
        let directory = tempfile::tempdir().unwrap();
        let incidents = Vec::from_iter((0..40).map(|time| Incident {
            id: time.to_string().into(),
            last_unix_ms: time,
            state: if time == 0 { Failing } else { Healed },
            ..Incident::default()
        }));
        let path = |id: &str| journey_in(directory.path(), &id.into());
        for id in incidents
            .iter()
            .map(|it| it.id.as_str())
            .chain(["forgotten"])
        {
            fs::write(path(id), "").unwrap();
        }
        prune(directory.path(), &incidents).unwrap();
        let is_kept = ["0", "24", "25", "39", "forgotten"].map(|id| path(id).exists());
        assert_eq!(is_kept, [true, false, true, true, false]);
    }
}
