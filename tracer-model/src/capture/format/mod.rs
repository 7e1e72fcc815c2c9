//! Format 2 of a capture: every field and variant that a file can hold.
//!
//! The model's types do not derive their own encoding. Each is listed again here, so a change to
//! one does not compile until this folder says what it means for files. The exceptions are the
//! small types that the JSON report shares, whose names are a contract already.
//!
//! Never rename or remove. `docs/capture-format.md` says what may be added.

/// Implements `Serialize` and `Deserialize` for each type, as it is written out here.
macro_rules! encoded_as {
    ($($(#[$attribute:meta])* $keyword:ident $name:ident { $($body:tt)* })+) => {$(
        const _: () = {
            use serde::{Deserialize, Deserializer, Serialize, Serializer};

            type Model = $name;

            #[derive(Serialize, Deserialize)]
            #[serde(remote = "Model", bound = "")]
            $(#[$attribute])*
            $keyword Format { $($body)* }

            impl Serialize for Model {
                fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    Format::serialize(self, serializer)
                }
            }

            impl<'de> Deserialize<'de> for Model {
                fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    Format::deserialize(deserializer)
                }
            }
        };
    )+};
}

mod application;
mod cluster;
mod ebpf_datapath;
mod forwarding;
mod from_format_1;
mod incident;
mod node;
mod packets;
mod rules;
mod run;
mod sentences;

use std::collections::BTreeMap;

use serde::de::{Error as _, IgnoredAny};

use crate::record::Record;

pub const VERSION: u32 = 2;

/// Reads one line of a capture of that version.
pub fn decode(version: u32, line: &[u8]) -> serde_json::Result<Record> {
    // Checked whole, which is faster than leaving each string in it to serde_json.
    let line = str::from_utf8(line).map_err(serde_json::Error::custom)?;
    if version < VERSION {
        return from_format_1::decode(line);
    }
    serde_json::from_str(line).or_else(|error| from_a_later_release(line, &error).ok_or(error))
}

/// A sound record that has a kind, or a kind of probe or event, which was added since.
fn from_a_later_release(line: &str, error: &serde_json::Error) -> Option<Record> {
    let members: BTreeMap<String, IgnoredAny> = serde_json::from_str(line).ok()?;
    // serde gives this error no type of its own.
    let is_new = members.len() == 1 && error.to_string().starts_with("unknown variant");
    let key = members.into_keys().next().filter(|_| is_new)?;
    Some(Record::Unknown {
        is_essential: matches!(&*key, "question" | "node"),
    })
}

/// Keeps default values out of captures.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
