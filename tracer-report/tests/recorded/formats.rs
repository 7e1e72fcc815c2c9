//! Every released format opens whole, and so does what a later release may add to this one.

use std::fs::File;
use std::io::{Cursor, read_to_string};
use std::path::PathBuf;

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use tracer_diagnose::analysis::Analysis;
use tracer_diagnose::report::Status;
use tracer_model::capture::Reader;
use tracer_model::record::{ProbeKind, Record, Topic};
use tracer_model::text::Text;
use tracer_report::redact::Redactor;

use super::{analyse, recorded, records, runs_of_format};

/// The records of each sample, as written and as read.
fn samples(version: u32) -> impl Iterator<Item = (Value, Record)> {
    let of_file = move |file: PathBuf| {
        let text = read_to_string(GzDecoder::new(File::open(&file).unwrap())).unwrap();
        let mut lines = text
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        assert_eq!(lines.next().unwrap()["version"], version);
        let (written, read) = (Vec::from_iter(lines), records(&file));
        assert_eq!(written.len(), read.len());
        written.into_iter().zip(read)
    };
    runs_of_format(version)
        .into_values()
        .flatten()
        .flat_map(of_file)
}

/// Whether `read` still has all that was `written`. It may have gained fields and types.
fn keeps(written: &Value, read: &Value) -> bool {
    match (written, read) {
        (Value::Object(written), Value::Object(read)) => written.iter().all(|(key, value)| {
            let kept = read
                .get(key)
                .or(read.get("keyword").filter(|_| key == "name"));
            kept.is_some_and(|kept| keeps(value, kept))
        }),
        (Value::Array(written), Value::Array(read)) => {
            written.len() == read.len()
                && written.iter().zip(read).all(|(one, kept)| keeps(one, kept))
        }
        (Value::String(sentence), Value::Array(parts)) => {
            let words = parts.iter().map(|part| {
                part.as_object()
                    .map_or(part, |it| it.values().next().unwrap())
            });
            *sentence == String::from_iter(words.filter_map(Value::as_str))
        }
        _ => written == read,
    }
}

/// The three records that format 2 reshaped, as format 1 had them.
fn in_format_1(record: &Record) -> Value {
    let mut value = json!(record);
    match record {
        Record::Note(note) => value["note"] = json!(Text::from(note)),
        Record::Question(question) => {
            let (subject, target) = match &question.topic {
                Topic::Dns { name: Some(name) } if question.is_a_watch() => {
                    ("dns", json!(format!("DNS for {name}")))
                }
                Topic::Dns { name } => ("dns", json!(name)),
                Topic::Service { .. } => ("service", json!(Text::from(&question.topic))),
                Topic::Traffic { .. } | Topic::Node | Topic::Cluster => ("doctor", Value::Null),
            };
            let old = &mut value["question"];
            (old["subject"], old["target"]) = (json!(subject), target);
            old["watch"] = json!(question.is_a_watch());
        }
        Record::Probe(probe) => {
            let old = &mut value["probe"];
            (old["protocol"], old["size"]) =
                (json!(probe.kind.protocol()), json!(probe.kind.echo_size()));
            old["query"] = match &probe.kind {
                ProbeKind::Query(query) => {
                    json!({"name": query.name, "ipv6": query.record_type.name() == "AAAA", "strict": query.strict})
                }
                _ => Value::Null,
            };
        }
        _ => {}
    }
    value
}

#[test]
fn format_1_opens_whole() {
    for (written, read) in samples(1) {
        assert!(
            keeps(&written, &in_format_1(&read)),
            "lost part of {:.300}",
            written.to_string()
        );
    }
}

#[test]
fn format_2_opens_whole() {
    for (written, read) in samples(2) {
        assert!(
            keeps(&written, &json!(read)),
            "lost part of {:.300}",
            written.to_string()
        );
    }
}

#[test]
fn format_1s_own_sentences_get_types_and_any_other_is_a_quote() {
    for (_, read) in samples(1).filter(|(_, read)| !matches!(read, Record::Event(_))) {
        assert!(
            !json!(read).to_string().contains(r#"[{"quote":"#),
            "{read:?}"
        );
    }
    let redacted = |sentence: &str| match Redactor::default()
        .record(&read(1, [json!({"note": sentence})])[0])
    {
        Record::Note(note) => Text::from(&note).to_string(),
        other => panic!("{other:?}"),
    };
    assert_eq!(
        redacted("resolv.conf of shop/line: Line 2 is ignored: it is indented."),
        "resolv.conf of anon1/anon2: Line 2 is ignored: it is indented."
    );
    assert_eq!(redacted("The pod client was passed over."), "anon1");
}

fn read(version: u32, records: impl IntoIterator<Item = Value>) -> Vec<Record> {
    let header = json!({"format": "nettrace-capture", "version": version});
    let text = String::from_iter(
        [header]
            .into_iter()
            .chain(records)
            .map(|line| format!("{line}\n")),
    );
    let mut reader = Reader::new(Cursor::new(text)).unwrap();
    std::iter::from_fn(|| reader.next_record().unwrap()).collect()
}

/// A healthy run, as a later release might have recorded it.
fn later(change: impl FnOnce(&mut Vec<Value>)) -> Vec<Record> {
    let mut records: Vec<_> = recorded("healthy")
        .iter()
        .map(|record| json!(record))
        .collect();
    change(&mut records);
    read(2, records)
}

fn first<'a>(records: &'a mut [Value], kind: &str) -> &'a mut Value {
    records
        .iter_mut()
        .find_map(|record| record.get_mut(kind))
        .unwrap()
}

#[test]
fn new_fields_and_kinds_of_names_change_nothing() {
    let report = analyse(later(|records| {
        first(records, "node")["policies"] = json!([{"name": "deny-all"}]);
        first(records, "probe")["user"] = json!(1000);
        records.push(json!({"note": {"remark": ["See ", {"url": "acme.test"}, "."]}}));
    }));
    let mut notes = Redactor::default().report(&report).notes;
    assert_eq!(report.status, Status::Healthy);
    assert!(json!(report).to_string().contains("See acme.test."));
    notes.retain(|note| Text::from(note).to_string().starts_with("See anon"));
    assert_eq!(notes.len(), 1);
}

#[test]
fn a_new_kind_of_record_or_probe_is_left_out_and_nothing_is_then_healthy() {
    let changes: [fn(&mut Vec<Value>); 2] = [
        |records| records.push(json!({"handshake": {"probe": 0, "alert": 40}})),
        |records| first(records, "probe")["kind"] = json!({"stream": {"secure": true}}),
    ];
    for change in changes {
        let report = analyse(later(change));
        assert_eq!(report.status, Status::Inconclusive);
        assert!(report.findings.is_empty() && json!(report).to_string().contains("Upgrade"));
    }
}

#[test]
fn a_new_kind_of_question_asks_for_an_upgrade() {
    let mut analysis = Analysis::default();
    for record in later(|records| first(records, "question")["topic"] = json!("everything")) {
        analysis.feed(record);
    }
    assert!(
        analysis
            .require_enough()
            .unwrap_err()
            .to_string()
            .contains("upgrade")
    );
}
