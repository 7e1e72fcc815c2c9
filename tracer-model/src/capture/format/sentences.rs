//! For `#[serde(with)]`: a sentence is a list of fixed words and `{"kind": "name"}` objects.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::{Kind, Text};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Part {
    Words(String),
    Name(BTreeMap<Kind, String>),
    /// Of a kind from a later release, so it may hold anything.
    Other(BTreeMap<String, String>),
}

pub trait Sentences {
    type Encoded: Serialize + DeserializeOwned;

    fn encode(&self) -> Self::Encoded;
    fn decode(encoded: Self::Encoded) -> Self;
}

pub fn serialize<S: Serializer>(value: &impl Sentences, serializer: S) -> Result<S::Ok, S::Error> {
    value.encode().serialize(serializer)
}

pub fn deserialize<'de, T: Sentences, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    T::Encoded::deserialize(from).map(T::decode)
}

impl Sentences for Text {
    type Encoded = Vec<Part>;

    fn encode(&self) -> Vec<Part> {
        let encode = |(kind, part): (Kind, &str)| match kind {
            Kind::Term => Part::Words(part.to_owned()),
            _ => Part::Name([(kind, part.to_owned())].into()),
        };
        self.parts().into_iter().map(encode).collect()
    }

    fn decode(parts: Vec<Part>) -> Self {
        let mut text = Self::default();
        for part in parts {
            match part {
                Part::Words(words) => text.push(Kind::Term, words),
                Part::Name(one) => one.iter().for_each(|(kind, name)| text.push(*kind, name)),
                Part::Other(one) => one.values().for_each(|name| text.push(Kind::Quote, name)),
            }
        }
        text
    }
}

impl Sentences for Vec<Text> {
    type Encoded = Vec<Vec<Part>>;

    fn encode(&self) -> Self::Encoded {
        self.iter().map(Text::encode).collect()
    }

    fn decode(sentences: Self::Encoded) -> Self {
        sentences.into_iter().map(Text::decode).collect()
    }
}
