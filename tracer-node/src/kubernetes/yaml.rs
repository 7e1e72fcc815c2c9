//! Configuration files, read as leniently as Kubernetes' own loader reads them.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};
use serde_saphyr::{Error, Options};
use tracer_model::text::{FilePath, Phrase, Quote, Text};

use crate::host::Root;

/// JSON's values, because they let a repeated key replace the earlier one, as kubelet does.
pub type Settings = Map<String, Value>;

pub struct Problem {
    /// With the path, and the line if there is one.
    pub sentence: Text,
    /// The file was read, and its contents are at fault.
    pub is_malformed: bool,
}

/// The file's first document.
pub fn read(root: &Root, path: &Path) -> Result<Settings, Problem> {
    let problem = |cause: &dyn Phrase, is_malformed| Problem {
        sentence: Text::of(&[&FilePath::from(path), &" could not be read: ", cause]),
        is_malformed,
    };
    let text = root
        .read_decoded(path)
        .map_err(|error| problem(&error, false))?;
    parse(&text).map_err(|cause| problem(&Quote::from(cause), true))
}

/// A list's items, or a scalar as a list of one.
pub fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        scalar => scalar.as_str().into_iter().collect(),
    }
}

fn parse(text: &str) -> Result<Settings, String> {
    // JSON first: not all of it is YAML to this parser.
    let value = serde_json::from_str(text).or_else(|_| first_document(text));
    match value.map_err(|error| describe(&error))? {
        Value::Object(settings) => Ok(settings),
        Value::Null => Ok(Settings::new()),
        _ => Err("it is not a list of `key: value` settings".to_owned()),
    }
}

/// What follows that document is ignored, even if it is not YAML.
fn first_document(text: &str) -> Result<Value, Error> {
    let mut first = None;
    let whole =
        serde_saphyr::with_deserializer_from_str_with_options(text, options(), |document| {
            first = Some(Value::deserialize(document)?);
            Ok(())
        });
    first.map_or_else(|| whole.map(|()| Value::Null), Ok)
}

fn options() -> Options {
    serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // Only text is read from these files, so `no`, `010` and `1_0` stay as they are written.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        underscored_numbers_as_strings: true,
        // Kubernetes takes these, so they must not make a file malformed.
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        bom_inside_document_as_content: true,
        emit_comments: false,
        // A snippet would quote the file.
        with_snippet: false,
        // It counts what aliases expand to.
        budget: serde_saphyr::budget! { max_total_scalar_bytes: 4 << 20 },
    }
}

fn describe(error: &Error) -> String {
    let cause = cause_of(error);
    match error.location() {
        Some(at) => format!("{cause} at line {} column {}", at.line(), at.column()),
        None => cause.to_owned(),
    }
}

/// A file may hold a token, and of the library's messages only the syntax errors quote no value.
fn cause_of(error: &Error) -> &str {
    match error {
        Error::ExternalMessage { msg, .. } => msg,
        Error::AliasError { error, .. } => cause_of(error),
        Error::Budget { .. } => "it nests too deeply or expands too far",
        _ => "a key, value, tag or alias is not valid",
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
        .map_err(|problem| problem.sentence.to_string())
    }

    #[test]
    fn reads_yaml_as_people_write_it() {
        for text in [
            "resolvConf: /r",
            "\u{feff}kind: K\r\nresolvConf: \"/r\"  # why\r\n",
            "# note\n---\n'resolvConf': '/r'\n---\nresolvConf: /second\n",
            "resolvConf: /r\n---\n\t[broken\n",
            "a: .inf\n1: b\nno: c\nbase: &base {resolvConf: /r}\n<<: *base\n",
            "resolvConf: /old\nlogging: {v: 1, v: 2}\nresolvConf: /r\n",
            "{\n\t\"resolvConf\":\"\\/r\"\n}\n",
        ] {
            assert_eq!(read_bytes(text).unwrap()["resolvConf"], "/r", "{text}");
        }
    }

    #[test]
    fn an_empty_first_document_has_no_settings() {
        for text in ["", "# note\n", "---\n---\nresolvConf: /second\n"] {
            assert_eq!(read_bytes(text), Ok(Settings::new()), "{text}");
        }
    }

    #[test]
    fn text_stays_text_and_nothing_stays_nothing() {
        let value = |text: &str| read_bytes(format!("key: {text}\n")).unwrap()["key"].clone();
        for text in [
            "no",
            "on",
            "y",
            "010",
            "1_0",
            "10.96.0.10",
            "fd00::a",
            "1:2:3:4:5:6:7:8",
        ] {
            assert_eq!(value(text), text);
            assert_eq!(strings(&value(&format!("[{text}]"))), [text]);
        }
        for text in ["", "~", "null"] {
            assert_eq!(value(text), Value::Null, "{text}");
            assert_eq!(value(&format!("'{text}'")), text);
        }
    }

    #[test]
    fn aliases_cannot_fill_the_memory() {
        let aliases = |level: u8, count| format!("*a{level},").repeat(count);
        let levels = (0..12).map(|n| format!("a{0}: &a{0} [{1}]\n", n + 1, aliases(n, 8)));
        let deep = format!("a0: &a0 x\n{}", levels.collect::<String>());
        let wide = format!("a0: &a0 {}\nb: [{}]", "x".repeat(1 << 16), aliases(0, 90));
        for text in [deep, wide] {
            let error = read_bytes(text).err().unwrap();
            assert!(error.contains("expands too far"), "{error}");
        }
    }

    #[test]
    fn an_error_is_one_line_and_quotes_nothing() {
        for line in [
            "token: secret: secret",
            "token: *secret",
            "token: !!int secret",
            "token: \"secret\\q\"",
            "token: [secret}",
            "[secret]: secret",
            "token: !secret!a b",
        ] {
            let error = read_bytes(format!("kind: K\n{line}\n")).unwrap_err();
            assert!(error.contains("line 2"), "{error}");
            assert!(
                !error.contains("secret") && !error.contains('\n'),
                "{error}"
            );
        }
    }

    #[test]
    fn reads_utf16() {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let units = "\u{feff}resolvConf: /r\r\n".encode_utf16();
            let bytes: Vec<_> = units.flat_map(order).collect();
            assert_eq!(read_bytes(bytes).unwrap()["resolvConf"], "/r");
        }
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
