//! Captures as files: what replaces one, gzip, and rotation.

use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use super::{Input, Reader, Recording, Rotation, Run, Writer, create_private, older_file};
use crate::record::{Question, Record};
use crate::text::{Term, text};

const HEADER: &str = "{\"format\":\"nettrace-capture\",\"version\":1}\n";
const NOTE: &str = "{\"note\":\"kept\"}\n";
const CAP: u64 = 256 << 10;

fn scratch(name: &str) -> (TempDir, PathBuf) {
    let directory = tempdir().unwrap();
    let path = directory.path().join(name);
    (directory, path)
}

fn note(words: String) -> Record {
    Record::Note(text!("{}", Term::from(words)).into())
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn read(bytes: &[u8]) -> anyhow::Result<Vec<Record>> {
    let mut reader = Reader::new(Cursor::new(bytes.to_vec()))?;
    std::iter::from_fn(|| reader.next_record().transpose()).collect()
}

fn runs(path: &Path) -> anyhow::Result<Vec<Value>> {
    let inputs = Input::all(&[path.to_owned()], false, |_| {})?;
    let play = |run: &Run| {
        let mut records = Vec::new();
        run.play(|record| records.push(record))?;
        Ok(json!(records))
    };
    Run::all(&inputs)?.iter().map(play).collect()
}

/// Watches until the capture has rotated once, and returns the records.
fn watch(path: &Path) -> Vec<Record> {
    let mut rotation = Rotation::new(path, Ok, Some(CAP)).unwrap();
    let mut records = Vec::new();
    let mut write = |record| {
        rotation.write(&record).unwrap();
        records.push(record);
    };
    write(Record::Question(Question::default()));
    for time_ns in 1.. {
        write(Record::Clock { time_ns });
        if older_file(path).exists() {
            write(Record::End { time_ns });
            break;
        }
        let noise = std::iter::repeat_with(fastrand::alphanumeric).take(1000);
        write(note(noise.collect()));
    }
    records
}

#[test]
fn no_other_output_replaces_anything_that_is_or_was_a_capture() {
    let (_directory, path) = scratch("output");
    let in_utf_16 = HEADER.encode_utf16().flat_map(u16::to_le_bytes);
    let zipped = gzip(&format!("{HEADER}{NOTE}"));
    for capture in [
        HEADER.into(),
        format!("\u{feff}\r\n\n{HEADER}").into(),
        HEADER.replace('1', "\"2.0\"").into(),
        HEADER.replace(':', ": ").replace(',', ",\n  ").into(),
        [0xff, 0xfe].into_iter().chain(in_utf_16).collect(),
        zipped[..zipped.len() - 9].to_vec(),
        zipped,
    ] {
        fs::write(&path, &capture).unwrap();
        let error = create_private(&path).unwrap_err().to_string();
        assert!(error.contains("holds a capture"), "{error}");
        assert!(Writer::create(&path).is_err());
        assert_eq!(fs::read(&path).unwrap(), capture);
    }
    for other in [format!("<p>{HEADER}").into(), gzip("notes"), vec![]] {
        fs::write(&path, other).unwrap();
        create_private(&path).unwrap();
        assert!(fs::read(&path).unwrap().is_empty());
    }
}

#[test]
fn the_old_capture_stays_until_the_new_run_is_under_way() {
    let (_directory, path) = scratch("capture");
    let old = format!("{HEADER}{}", NOTE.repeat(100));
    fs::write(&path, &old).unwrap();
    let start = |total| {
        let mut rotation = Rotation::new(&path, Ok, total)?;
        rotation.write(&note("a large node".repeat(20_000)))?;
        anyhow::Ok(rotation)
    };
    drop(start(None).unwrap());
    assert!(start(Some(CAP)).is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), old);

    let mut rotation = start(None).unwrap();
    rotation.write(&Record::Clock { time_ns: 1 }).unwrap();
    assert_eq!(read(&fs::read(&path).unwrap()).unwrap().len(), 2);
}

#[test]
fn rotation_replaces_nobodys_file() {
    let (_directory, path) = scratch("nettrace");
    let mut rotation = Rotation::new(&path, Ok, Some(CAP)).unwrap();
    fs::write(older_file(&path), "a man page").unwrap();
    let error = (1..100_000).find_map(|time_ns| rotation.write(&Record::Clock { time_ns }).err());
    let at_the_start = Rotation::new(&path, Ok, Some(CAP)).err();
    for error in [error, at_the_start] {
        assert!(
            error
                .unwrap()
                .to_string()
                .contains("nettrace.1 is no capture")
        );
    }
    assert_eq!(fs::read(older_file(&path)).unwrap(), b"a man page");
    assert!(read(&fs::read(&path).unwrap()).unwrap().len() > 1000);
}

#[test]
fn a_rotated_watch_replays_as_it_was_recorded() {
    for name in ["watch", "watch.gz"] {
        let (directory, path) = scratch(name);
        let records = watch(&path);
        let older = fs::read(older_file(&path)).unwrap();
        assert_eq!(older.starts_with(b"{"), name == "watch");
        assert!((CAP / 3..=CAP / 2).contains(&(older.len() as u64)));
        fs::write(directory.path().join("a copy"), &older).unwrap();
        fs::write(directory.path().join("report.html"), "<html>").unwrap();
        assert_eq!(runs(directory.path()).unwrap(), [json!(records)]);

        fs::write(directory.path().join("a copy"), &older[..older.len() / 2]).unwrap();
        let error = format!("{:#}", runs(directory.path()).unwrap_err());
        assert!(error.contains("cut short"), "{error}");
    }
}

#[test]
fn an_earlier_watchs_older_file_is_not_taken_for_this_ones() {
    let ((directory, path), (_elsewhere, earlier)) = (scratch("watch"), scratch("watch"));
    watch(&path);
    watch(&earlier);
    fs::copy(older_file(&earlier), older_file(&path)).unwrap();
    assert_eq!(runs(directory.path()).unwrap().len(), 2);
}

#[test]
fn gzip_is_readable_at_each_clock_and_complete_at_the_end() {
    let (_directory, path) = scratch("watch.gz");
    let mut rotation = Rotation::new(&path, Ok, None).unwrap();
    for time_ns in 1..20 {
        rotation.write(&Record::Clock { time_ns }).unwrap();
        let records = read(&fs::read(&path).unwrap()).unwrap();
        assert_eq!(records.len() as u64, time_ns);
    }
    rotation.write(&Record::End { time_ns: 20 }).unwrap();
    let (at_the_end, mut text) = (fs::read(&path).unwrap(), String::new());
    let mut strict = GzDecoder::new(&at_the_end[..]);
    strict.read_to_string(&mut text).unwrap();
    assert_eq!(text.lines().count(), 21);
    drop(rotation);
    assert_eq!(fs::read(&path).unwrap(), at_the_end);
}

#[test]
fn a_write_error_comes_back_with_the_next_clock_or_end() {
    for name in ["watch", "watch.gz"] {
        for record in [Record::Clock { time_ns: 1 }, Record::End { time_ns: 1 }] {
            let (_directory, path) = scratch(name);
            nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
            let other_end = fs::File::options().read(true).write(true).open(&path);
            let mut rotation = Rotation::new(&path, Ok, Some(CAP)).unwrap();
            drop(other_end);
            rotation.write(&note("waits".into())).unwrap();
            assert!(rotation.write(&record).is_err(), "{name}");
        }
    }
}

#[test]
fn gzip_in_several_members_or_cut_anywhere_gives_its_whole_records() {
    let members = [gzip(HEADER), gzip(NOTE), gzip(&NOTE[..5]), gzip(&NOTE[5..])];
    let bytes = members.concat();
    let counts = (members[0].len()..=bytes.len()).map(|cut| read(&bytes[..cut]).unwrap().len());
    let mut counts: Vec<_> = counts.collect();
    counts.dedup();
    assert_eq!(counts, [0, 1, 2]);

    let mut damaged = bytes.clone();
    damaged[bytes.len() - 6] ^= 1;
    let error = format!("{:#}", read(&damaged).unwrap_err());
    assert!(error.contains("checksum"), "{error}");
}

#[test]
fn blank_lines_before_the_header_count_towards_its_limit() {
    let after = |blank: &str| read(&gzip(&format!("{blank}{HEADER}{NOTE}")));
    assert_eq!(after("\u{feff}\r\n \n").unwrap().len(), 1);
    assert!(after(&"\n".repeat(5000)).is_err());
}
