//! A capture's first line. One JSON record a line follows it. `docs/capture-format.md`.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::format::VERSION;

const FORMAT: &str = "nettrace-capture";
/// With any blank lines before it.
pub const MAX_HEADER_LEN: u64 = 4096;

#[derive(Serialize, Deserialize)]
pub struct Header {
    format: String,
    pub version: u32,
    #[serde(default)]
    written_by: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
}

/// A file's place among those of a watch that rotates its capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    run: u64,
    number: u64,
}

impl Header {
    pub fn new(part: Option<Part>) -> Self {
        Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            written_by: env!("CARGO_PKG_VERSION").to_owned(),
            part,
        }
    }

    pub fn parse(line: &[u8]) -> Result<Self> {
        let header = serde_json::from_slice::<Self>(line).ok();
        let Some(header) = header.filter(|header| header.format == FORMAT) else {
            ensure!(
                !Self::is_at_the_start_of(line),
                "its header is damaged, over 4 KiB, or no longer in UTF-8"
            );
            bail!("it is not a nettrace capture; make one with --write")
        };
        ensure!(
            header.version <= VERSION,
            "it is in format {}, from nettrace {}, and this one reads up to format {VERSION}; upgrade",
            header.version,
            header.written_by
        );
        Ok(header)
    }

    /// Also true of a header that cannot be parsed: of a later version, or as some tool rewrote it.
    pub fn is_at_the_start_of(bytes: &[u8]) -> bool {
        let visible = bytes.iter().copied().filter(u8::is_ascii_graphic);
        let text: String = visible.map(char::from).collect();
        text.starts_with('{') && text.contains(&format!(r#""format":"{FORMAT}""#))
    }
}

impl Part {
    pub fn first() -> Self {
        Self {
            // jq rounds anything longer.
            run: fastrand::u64(..1 << 53),
            number: 1,
        }
    }

    pub fn next(self) -> Self {
        Self {
            number: self.number.saturating_add(1),
            ..self
        }
    }
}
