//! Gives types to a sentence that was written without them: by other software, or in a capture of
//! format 1.

use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::Error;

use super::{Kind, Phrase, Text};

/// The sentence with its names typed, if the whole of it fits one of the templates.
///
/// A hole is the name of a [`Kind`] in braces, or `{number}`. It ends where the words after it
/// first stand. Only a quote, a term or a path may have spaces in it.
pub fn recognise(sentence: &str, templates: &[&str]) -> Option<Text> {
    templates
        .iter()
        .find_map(|template| fit(sentence, template))
}

fn fit(sentence: &str, template: &str) -> Option<Text> {
    let (mut pieces, mut text) = (template.split('{').peekable(), Text::default());
    let opening = pieces.next()?;
    let mut rest = sentence.strip_prefix(opening)?;
    text.push(Kind::Term, opening);
    while let Some(piece) = pieces.next() {
        let (hole, words) = piece.split_once('}')?;
        let value;
        (value, rest) = match pieces.peek() {
            Some(_) => rest.split_once(words)?,
            None => (rest.strip_suffix(words)?, ""),
        };
        fill(&mut text, hole, value)?;
        text.push(Kind::Term, words);
    }
    rest.is_empty().then_some(text)
}

fn fill(text: &mut Text, hole: &str, value: &str) -> Option<()> {
    match (hole, Kind::named(hole)) {
        ("number", _) => value
            .parse::<u32>()
            .ok()
            .map(|_| text.push(Kind::Term, value)),
        (_, Some(Kind::Address)) => match value.parse::<SocketAddr>() {
            Ok(address) => {
                address.add_to(text);
                Some(())
            }
            Err(_) => value.parse().ok().map(|it: IpAddr| it.add_to(text)),
        },
        (_, kind) => kind
            .filter(|kind| {
                matches!(kind, Kind::Quote | Kind::Term | Kind::Path) || !value.contains(' ')
            })
            .map(|kind| text.push(kind, value)),
    }
}

impl Kind {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::deserialize(IntoDeserializer::<Error>::into_deserializer(name)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::{ServiceName, text};

    #[test]
    fn only_a_whole_sentence_with_fitting_values_is_recognised() {
        let templates = ["{service} -> {address}", "rule {number}"];
        let (service, address) = (
            ServiceName::from("a/b"),
            SocketAddr::from(([10, 0, 0, 1], 80)),
        );
        assert_eq!(
            recognise("a/b -> 10.0.0.1:80", &templates),
            Some(text!("{service} -> {address}"))
        );
        for other in [
            "a/b -> acme",
            "the a/b -> ::1",
            "rule 1 of acme",
            "a rule 1",
        ] {
            assert_eq!(recognise(other, &templates), None, "{other}");
        }
    }
}
