//! Configuration files, read as leniently as Kubernetes' own loader reads them.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::host::Root;

const MAX_LEN: u64 = 1 << 20;

/// JSON's values, because they let a repeated key replace the earlier one, as kubelet does.
pub type Settings = Map<String, Value>;

pub struct Problem {
    /// With the path, and the line if there is one.
    pub sentence: String,
    /// The file was read, and its contents are at fault.
    pub is_malformed: bool,
}

/// The file's first document.
pub fn read(root: &Root, path: &Path) -> Result<Settings, Problem> {
    let problem = |cause: &dyn Display, is_malformed| Problem {
        sentence: format!("{} could not be read: {cause}", path.display()),
        is_malformed,
    };
    let mut bytes = Vec::new();
    let len = root
        .open(path)
        .and_then(|file| file.take(MAX_LEN + 1).read_to_end(&mut bytes))
        .map_err(|error| problem(&error, false))?;
    match len as u64 {
        ..=MAX_LEN => parse(&decode(&bytes)).map_err(|cause| problem(&cause, true)),
        _ => Err(problem(&"it is larger than 1 MiB", false)),
    }
}

/// A list's items, or a scalar as a list of one.
pub fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        scalar => scalar.as_str().into_iter().collect(),
    }
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

fn parse(text: &str) -> Result<Settings, String> {
    // JSON first: not all of it is YAML to this parser.
    let value = serde_json::from_str(text).or_else(|_| {
        let first = serde_yaml_ng::Deserializer::from_str(text).next();
        first.map_or(Ok(Value::Null), Value::deserialize)
    });
    match value.map_err(|error| error.to_string())? {
        Value::Object(settings) => Ok(settings),
        Value::Null => Ok(Settings::new()),
        _ => Err("it is not a list of `key: value` settings".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::Files;
    use super::*;

    fn read_bytes(bytes: impl AsRef<[u8]>) -> Result<Settings, String> {
        read(
            &Files::new().write("/c.yaml", bytes).root,
            "/c.yaml".as_ref(),
        )
        .map_err(|problem| problem.sentence)
    }

    #[test]
    fn reads_yaml_as_people_write_it() {
        for text in [
            "resolvConf: /r",
            "\u{feff}kind: K\r\nresolvConf: \"/r\"  # why\r\n",
            "# note\n---\n'resolvConf': '/r'\n---\nresolvConf: /second\n",
            "resolvConf: /old\nlogging: {v: 1, v: 2}\nresolvConf: /r\n",
            "{\n\t\"resolvConf\":\"\\/r\"\n}\n",
        ] {
            assert_eq!(read_bytes(text).unwrap()["resolvConf"], "/r", "{text}");
        }
    }

    #[test]
    fn reads_utf16() {
        let units = "\u{feff}resolvConf: /r\r\n".encode_utf16();
        let bytes: Vec<_> = units.flat_map(u16::to_le_bytes).collect();
        assert_eq!(read_bytes(bytes).unwrap()["resolvConf"], "/r");
    }

    #[test]
    fn an_error_names_the_file_and_the_line() {
        let error = read_bytes("kind: K\nclusterDNS:\n\t- 10.96.0.10\n").unwrap_err();
        assert!(
            error.contains("/c.yaml") && error.contains("line 3"),
            "{error}"
        );
    }
}
