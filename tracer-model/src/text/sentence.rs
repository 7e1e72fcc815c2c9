use std::borrow::Cow;
use std::fmt;
use std::fmt::Write;
use std::ops::Range;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};

use super::{Kind, Phrase, Redact, StandIns};

/// Fixed words, with names and addresses among them. It can be shown, and not searched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text {
    shown: String,
    names: Vec<(Range<usize>, Kind)>,
}

impl Text {
    /// What [`text!`](super::text) expands to.
    pub fn of(phrases: &[&dyn Phrase]) -> Self {
        let mut text = Self::default();
        phrases.iter().for_each(|phrase| phrase.add_to(&mut text));
        text
    }

    pub fn is_empty(&self) -> bool {
        self.shown.is_empty()
    }

    /// Adds a name of this kind, or with [`Kind::Term`] more fixed words.
    pub fn push(&mut self, kind: Kind, value: impl fmt::Display) {
        let start = self.shown.len();
        // Writing to a string cannot fail.
        let _ = write!(self.shown, "{value}");
        if kind != Kind::Term && self.shown.len() > start {
            self.names.push((start..self.shown.len(), kind));
        }
    }

    /// Its fixed words, as [`Kind::Term`], and its names, in order.
    pub(crate) fn parts(&self) -> Vec<(Kind, &str)> {
        let (mut parts, mut end) = (Vec::new(), 0);
        for (range, kind) in &self.names {
            parts.push((Kind::Term, &self.shown[end..range.start]));
            parts.push((*kind, &self.shown[range.clone()]));
            end = range.end;
        }
        parts.push((Kind::Term, &self.shown[end..]));
        parts.retain(|(_, part)| !part.is_empty());
        parts
    }
}

impl<T: Phrase> From<&T> for Text {
    fn from(phrase: &T) -> Self {
        Self::of(&[phrase])
    }
}

impl Phrase for Text {
    fn add_to(&self, text: &mut Text) {
        for (kind, part) in self.parts() {
            text.push(kind, part);
        }
    }
}

impl Redact for Text {
    fn redacted(&self, with: &mut dyn StandIns) -> Self {
        let mut text = Self::default();
        for (kind, part) in self.parts() {
            text.push(kind, with.name(kind, part));
        }
        text
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt(formatter)
    }
}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let by_words = self.shown.cmp(&other.shown);
        by_words.then_with(|| self.parts().cmp(&other.parts()))
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// A report has plain strings. The capture format keeps the parts.
impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.shown)
    }
}

impl JsonSchema for Text {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;
    use crate::text::{HostName, text};

    #[test]
    fn a_name_keeps_its_type_among_the_same_words() {
        let pod = HostName::from("client");
        let server: SocketAddr = "[fd00::1]:53".parse().unwrap();
        let inner = text!("the client {pod}");
        let sentence = text!("{inner} asked {server} {} times", 2);
        assert_eq!(
            sentence.parts(),
            [
                (Kind::Term, "the client "),
                (Kind::Host, "client"),
                (Kind::Term, " asked ["),
                (Kind::Address, "fd00::1"),
                (Kind::Term, "]:53 2 times"),
            ]
        );
    }
}
