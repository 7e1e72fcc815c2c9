//! JSON Lines, and the schema of the last of them.

use anyhow::Result;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use tracer_diagnose::report::Report;

use super::page::acts_on_a_terminal;

/// JSON allows some characters that a terminal would act on. They are escaped as well.
pub fn json_line(value: &impl Serialize) -> Result<String> {
    let mut line = String::new();
    for c in serde_json::to_string(value)?.chars() {
        match acts_on_a_terminal(c) {
            true => line += &format!("\\u{:04x}", u32::from(c)),
            false => line.push(c),
        }
    }
    Ok(line + "\n")
}

pub fn json_schema() -> Result<String> {
    let generator = SchemaSettings::draft2020_12()
        .for_serialize()
        .into_generator();
    let mut schema = generator.into_root_schema_for::<Report>();
    if let Some(cause) = schema.pointer_mut("/$defs/Cause") {
        cause["enum"] = tracer_diagnose::causes::ALL
            .iter()
            .map(|cause| cause.id)
            .collect();
    }
    Ok(serde_json::to_string_pretty(&schema)? + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_published_schema_is_current() {
        assert!(
            json_schema().unwrap() == include_str!("../../docs/report.schema.json"),
            "run `cargo xtask docs`"
        );
    }

    #[test]
    fn escaping_changes_no_value() {
        let text = "a\u{1b}\u{7f}\u{9b}\u{202e}é";
        let line = json_line(&text).unwrap();
        assert_eq!(line, "\"a\\u001b\\u007f\\u009b\\u202eé\"\n");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
    }
}
