//! The pure layers, on captures that the lab recorded. Each is named after its first finding.

mod damage;
mod properties;
mod snapshots;
mod verdicts;

use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use tracer_diagnose::analysis::Analysis;
use tracer_diagnose::report::Report;
use tracer_model::record::Record;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/captures/format-1");

/// The recordings whose file names end so, without that ending.
fn names(ending: &str) -> Vec<String> {
    let files = std::fs::read_dir(DIRECTORY)
        .unwrap()
        .map(|file| file.unwrap().file_name());
    let mut names: Vec<_> = files
        .filter_map(|name| Some(name.to_str()?.strip_suffix(ending)?.to_owned()))
        .collect();
    names.sort();
    assert!(!names.is_empty(), "no recording ends in {ending}");
    names
}

fn text(file: &str) -> String {
    let (file, mut text) = (
        std::fs::File::open(Path::new(DIRECTORY).join(file)).unwrap(),
        String::new(),
    );
    GzDecoder::new(file).read_to_string(&mut text).unwrap();
    text
}

fn records(name: &str) -> Vec<Record> {
    let text = text(&format!("{name}.capture.gz"));
    text.lines()
        .skip(1)
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn unpacked(file: &str, directory: &Path) -> PathBuf {
    let path = directory.join(file);
    std::fs::write(&path, text(file)).unwrap();
    path
}

fn analyse(records: impl IntoIterator<Item = Record>) -> Report {
    let mut analysis = Analysis::default();
    for record in records {
        analysis.feed(record);
    }
    analysis.finish()
}

fn verdict(report: &Report) -> String {
    report
        .findings
        .first()
        .map_or(report.status.to_string(), |first| first.cause.to_string())
}
