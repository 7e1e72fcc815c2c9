//! Pins what each recording is reported as. `cargo insta review` shows a change.

use anstream::adapter::strip_str;
use serde_json::Value;
use tracer_report::render;

use super::{replay, runs};

/// One recording repeats its probe hundreds of times.
const MAX_EXCHANGES: usize = 40;

/// Indented, but with each hop on one line, which keeps the files short and the diffs local.
fn laid_out(value: &Value, depth: usize) -> String {
    let (open, close, items): (_, _, Vec<_>) = match value {
        Value::Object(members) if !members.contains_key("fault") => {
            let member = |(key, value)| format!("{key:?}: {}", laid_out(value, depth + 1));
            ('{', '}', members.iter().map(member).collect())
        }
        Value::Array(items) if !items.is_empty() => {
            let item = |value| laid_out(value, depth + 1);
            ('[', ']', items.iter().map(item).collect())
        }
        _ => return value.to_string(),
    };
    let indent = format!("\n{}", " ".repeat(depth));
    format!(
        "{open}{indent} {}{indent}{close}",
        items.join(&format!(",{indent} "))
    )
}

#[test]
fn each_recording_reads_as_it_did() {
    let mut settings = insta::Settings::new();
    settings.set_omit_expression(true);
    settings.set_prepend_module_to_snapshot(false);
    let _settings = settings.bind_to_scope();
    for (name, files) in runs() {
        let mut report = replay(&files);
        let text = render(&report, false);
        report.exchanges.truncate(MAX_EXCHANGES);
        let json = serde_json::to_value(&report).unwrap();
        insta::assert_snapshot!(format!("{name}.text"), strip_str(&text).to_string());
        insta::assert_snapshot!(format!("{name}.json"), laid_out(&json, 0));
    }
}
