use clap::ValueEnum;
use serde_json::Value;
use tracer_diagnose::analysis::join;
use tracer_diagnose::diagnose::Cause;
use tracer_model::capture::Reader;
use tracer_model::record::Record;
use tracer_report::render;

use super::{analyse, names, records, text, unpacked, verdict};

/// These need a module or a kernel-wide setting, and are tested in guests.
const NOT_RECORDED: [Cause; 4] = [
    Cause::ConntrackFull,
    Cause::IpvsStaleDestination,
    Cause::KernelFeatureMissing,
    Cause::NeighbourTableFull,
];

fn expected(name: &str) -> &str {
    name.split_once('_').map_or(name, |(verdict, _)| verdict)
}

#[test]
fn each_recording_gets_its_verdict() {
    let (pairs, directory) = (names(".peer-capture.gz"), tempfile::tempdir().unwrap());
    for name in names(".capture.gz") {
        let report = if pairs.contains(&name) {
            let files = ["capture", "peer-capture"]
                .map(|side| unpacked(&format!("{name}.{side}.gz"), directory.path()));
            join(&files).unwrap()
        } else {
            analyse(records(&name))
        };
        assert_eq!(verdict(&report), expected(&name), "{name}");
        let mark = if name.starts_with("healthy") {
            "✓"
        } else {
            expected(&name)
        };
        assert!(render(&report, true).contains(mark), "{name}");
    }
}

#[test]
fn each_cause_has_a_recording() {
    let names = names(".capture.gz");
    let has_one = |cause: &&Cause| names.iter().any(|name| expected(name) == cause.to_string());
    let missing = Cause::value_variants()
        .iter()
        .filter(|cause| !has_one(cause) && !NOT_RECORDED.contains(cause));
    assert_eq!(missing.collect::<Vec<_>>(), [] as [&Cause; 0]);
}

#[test]
fn alone_a_client_never_blames_the_underlay() {
    for name in names(".peer-capture.gz")
        .iter()
        .filter(|name| name.starts_with("underlay-loss"))
    {
        assert_eq!(
            verdict(&analyse(records(name))),
            "unanswered-beyond-node",
            "{name}"
        );
    }
}

#[test]
fn a_capture_given_twice_counts_once() {
    let directory = tempfile::tempdir().unwrap();
    let file = unpacked("bridge-netfilter-off.capture.gz", directory.path());
    let report = join(&[file.clone(), file]).unwrap();
    assert_eq!((report.nodes.len(), report.findings[0].count), (1, 1));
}

/// Whether `read` still has all that was `written`. It may have gained fields.
fn keeps(written: &Value, read: &Value) -> bool {
    match (written, read) {
        (Value::Object(written), Value::Object(read)) => written
            .iter()
            .all(|(key, value)| read.get(key).is_some_and(|kept| keeps(value, kept))),
        (Value::Array(written), Value::Array(read)) => {
            written.len() == read.len()
                && written.iter().zip(read).all(|(one, kept)| keeps(one, kept))
        }
        _ => written == read,
    }
}

#[test]
fn format_version_1_opens_whole() {
    let directory = tempfile::tempdir().unwrap();
    for file in names(".gz").iter().map(|name| format!("{name}.gz")) {
        let text = text(&file);
        assert!(
            text.starts_with(r#"{"format":"nettrace-capture","version":1,"#),
            "{file}"
        );
        let mut reader = Reader::open(&unpacked(&file, directory.path())).unwrap();
        for line in text.lines().skip(1) {
            let record: Record = reader.next().unwrap().unwrap();
            let (written, read) = (
                serde_json::from_str(line).unwrap(),
                serde_json::to_value(record).unwrap(),
            );
            assert!(keeps(&written, &read), "{file} lost part of {line:.200}");
        }
    }
}
