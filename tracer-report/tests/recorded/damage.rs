//! Captures come from strangers. No content may cause a panic.

use fastrand::Rng;
use serde_json::{Value, json};
use tracer_diagnose::analysis::join;
use tracer_model::capture::Reader;
use tracer_model::record::Record;
use tracer_model::text::Text;
use tracer_report::render;

use super::{analyse, recorded, records, runs};

/// Rounds for each recording. `NETTRACE_FUZZ_ROUNDS` asks for a longer search.
fn rounds() -> u64 {
    std::env::var("NETTRACE_FUZZ_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap())
}

/// Changes one value somewhere inside, and keeps its type, so that the analysis still gets it.
fn mutate(value: &mut Value, random: &mut Rng) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let index = random.usize(..fields.len());
            mutate(fields.values_mut().nth(index).unwrap(), random);
        }
        Value::Array(items) if random.u8(..8) == 0 => items.truncate(random.usize(..=items.len())),
        Value::Array(items) if !items.is_empty() => {
            let index = random.usize(..items.len());
            mutate(&mut items[index], random);
        }
        Value::Number(_) => {
            *value = json!(
                random
                    .choice([
                        0,
                        1,
                        2,
                        255,
                        65_535,
                        u32::MAX.into(),
                        i64::MAX as u64,
                        u64::MAX
                    ])
                    .unwrap()
            )
        }
        Value::Bool(flag) => *flag ^= true,
        Value::String(_) => {
            *value = json!(
                random
                    .choice([
                        "", "é\u{1b}", "::/0", "[::1]:0", "0.0.0.0", "reply", "receive"
                    ])
                    .unwrap()
            )
        }
        _ => {}
    }
}

fn damaged(original: &[Record], random: &mut Rng) -> Vec<Record> {
    let mut records = Vec::new();
    for record in original {
        let mut value = json!(record);
        let is_node = value.get("node").is_some();
        for _ in 0..if is_node {
            12
        } else {
            usize::from(random.u8(..4) == 0)
        } {
            let mut changed = value.clone();
            mutate(&mut changed, random);
            if serde_json::from_value::<Record>(changed.clone()).is_ok() {
                value = changed;
            }
        }
        records.extend(
            serde_json::from_value(value)
                .ok()
                .filter(|_| is_node || random.u8(..30) > 0),
        );
    }
    records
}

#[test]
fn wrong_values_never_cause_a_panic() {
    for (name, files) in runs() {
        let captures: Vec<_> = files.iter().map(records).collect();
        for seed in 0..rounds() {
            println!("{name}, seed {seed}");
            let mut random = Rng::with_seed(seed);
            let captures: Vec<_> = captures
                .iter()
                .map(|one| damaged(one, &mut random))
                .collect();
            let alone = analyse(captures[0].clone());
            let joined = (captures.len() > 1).then(|| join(&captures).ok());
            for report in joined.flatten().into_iter().chain([alone]) {
                assert!(!render(&report, true).contains("é\u{1b}"));
            }
        }
    }
}

fn read(bytes: &[u8]) -> anyhow::Result<Vec<Record>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    let mut reader = Reader::open(file.path())?;
    std::iter::from_fn(|| reader.next_record().transpose()).collect()
}

#[test]
fn a_capture_cut_anywhere_keeps_its_whole_records_and_says_so() {
    let lines = recorded("bridge-netfilter-off")
        .into_iter()
        .map(|record| json!(record));
    let header = json!({"format": "nettrace-capture", "version": 2});
    let text = String::from_iter(
        [header]
            .into_iter()
            .chain(lines)
            .map(|line| format!("{line}\n")),
    );
    let (header_len, mut random) = (text.find('\n').unwrap() + 1, Rng::with_seed(1));
    for _ in 0..40 {
        let kept = &text.as_bytes()[..random.usize(header_len..text.len() - 2)];
        let records = read(kept).unwrap();
        let whole_lines = kept.iter().filter(|byte| **byte == b'\n').count();
        assert!((whole_lines - 1..=whole_lines).contains(&records.len()));
        assert!(
            analyse(records)
                .notes
                .iter()
                .any(|note| Text::from(note).to_string().contains("cut short"))
        );
    }
}

#[test]
fn what_is_no_capture_is_refused_with_the_reason() {
    let header = r#"{"format":"nettrace-capture","version":1}"#;
    let cases = [
        (String::new(), "not a nettrace capture"),
        ("x".repeat(1 << 20), "not a nettrace capture"),
        (header.replace('1', "3"), "upgrade"),
        (
            format!("{header}\n{{\"note\":\"\"}}\n{{\"event\"\n"),
            "line 3 is damaged",
        ),
        (
            format!("{header}\n{}\n", "[".repeat(100_000)),
            "line 2 is damaged",
        ),
    ];
    for (text, reason) in cases {
        let error = read(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
