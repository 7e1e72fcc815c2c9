//! The pure crates, on captures that the lab recorded. Each is named after its first finding.

mod damage;
mod formats;
mod properties;
mod redaction;
mod snapshots;
mod verdicts;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tracer_diagnose::analysis::{Analysis, join};
use tracer_diagnose::report::Report;
use tracer_model::capture::Recording;
use tracer_model::record::Record;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/captures");

/// The files of each run, by its name: all that is before the first dot in theirs.
fn runs_of_format(version: u32) -> BTreeMap<String, Vec<PathBuf>> {
    let files = Path::new(DIRECTORY)
        .join(format!("format-{version}"))
        .read_dir()
        .unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.sort();
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        let name = file.file_prefix().unwrap().to_str().unwrap().to_owned();
        runs.entry(name).or_default().push(file);
    }
    assert!(!runs.is_empty(), "format {version} has no sample");
    runs
}

fn runs() -> BTreeMap<String, Vec<PathBuf>> {
    [1, 2].into_iter().flat_map(runs_of_format).collect()
}

fn records(file: &PathBuf) -> Vec<Record> {
    let mut records = Vec::new();
    file.play(|record| records.push(record)).unwrap();
    records
}

/// The first capture of that run.
fn recorded(name: &str) -> Vec<Record> {
    records(&runs()[name][0])
}

fn analyse(records: impl IntoIterator<Item = Record>) -> Report {
    let mut analysis = Analysis::default();
    for record in records {
        analysis.feed(record);
    }
    analysis.finish()
}

fn replay(captures: &[impl Recording]) -> Report {
    let [lone] = captures else {
        return join(captures).unwrap();
    };
    let mut analysis = Analysis::default();
    lone.play(|record| drop(analysis.feed(record))).unwrap();
    analysis.finish()
}

fn verdict(report: &Report) -> String {
    (report.findings.first()).map_or(report.status.to_string(), |first| first.cause.to_string())
}
