//! Rebuilds a value with every string redacted.
//!
//! JSON alone cannot tell a field's or a variant's name from data. The type that is being
//! deserialized can, so this is a deserializer.

use std::cell::RefCell;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error as _, IntoDeserializer, VariantAccess, Visitor,
};
use serde_json::{Error, Map, Value};

use super::Redactor;

#[derive(Clone, Copy)]
enum Treatment {
    /// Only the kernel or nettrace can have written it.
    Verbatim,
    /// English, with names in it.
    Sentence,
    Name,
}

impl Treatment {
    fn of(owner: &str, field: &str) -> Self {
        match (owner, field) {
            ("Loss", "reason" | "function")
            | ("Link", "kind")
            | ("Node", "kernel")
            | ("Namespace", "sandbox")
            | ("Kubernetes", "datapath")
            | ("MissingFeature", "name" | "module" | "config") => Self::Verbatim,
            (_, "note" | "gaps" | "remarks" | "problems" | "evidence" | "set_by" | "detail")
            | ("Report", "headline" | "node" | "notes" | "tested" | "not_tested")
            | ("Finding", "summary")
            | ("Fix", "text" | "commands" | "undo" | "risk")
            | ("NodeReport", "absence")
            | ("ExchangeReport", "response")
            | ("PacketReport", "label")
            | ("Hop", "text")
            | ("KubeProxy", "complaints")
            | ("DnsServer", "loop_line" | "api_line" | "upstream_line" | "last_line") => {
                Self::Sentence
            }
            _ => Self::Name,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Redacted<'a, 'r> {
    value: &'a Value,
    treatment: Treatment,
    redactor: &'a RefCell<&'r mut Redactor>,
}

impl<'a, 'r> Redacted<'a, 'r> {
    pub fn new(value: &'a Value, redactor: &'a RefCell<&'r mut Redactor>) -> Self {
        Self {
            value,
            treatment: Treatment::Name,
            redactor,
        }
    }

    /// For an object whose keys are the type's own.
    fn members(
        self,
        owner: &'a str,
        object: &'a Map<String, Value>,
    ) -> impl Iterator<Item = (&'a str, Self)> {
        object.iter().map(move |(key, value)| {
            let treatment = Treatment::of(owner, key);
            (
                key.as_str(),
                Self {
                    value,
                    treatment,
                    ..self
                },
            )
        })
    }
}

impl<'de> Deserializer<'de> for Redacted<'_, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let inner = |value| Self { value, ..self };
        match self.value {
            Value::String(text) => visitor.visit_string(match self.treatment {
                Treatment::Verbatim => self.redactor.borrow_mut().words.trust(text),
                Treatment::Sentence => self.redactor.borrow_mut().sentence(text),
                Treatment::Name => self.redactor.borrow_mut().name(text),
            }),
            Value::Array(items) => {
                SeqDeserializer::new(items.iter().map(inner)).deserialize_any(visitor)
            }
            Value::Object(entries) => {
                let entries = entries
                    .iter()
                    .map(|(key, value)| (self.redactor.borrow_mut().name(key), inner(value)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
            plain => plain.clone().deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value {
            Value::Object(object) => {
                visitor.visit_map(MapDeserializer::new(self.members(name, object)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value {
            Value::String(variant) => visitor.visit_enum(variant.as_str().into_deserializer()),
            Value::Object(object) => {
                let variant = self.members(name, object).next();
                let (name, contents) = variant.ok_or_else(|| Error::custom("an empty variant"))?;
                visitor.visit_enum(Variant { name, contents })
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Redacted<'_, '_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Variant<'a, 'r> {
    name: &'a str,
    contents: Redacted<'a, 'r>,
}

impl<'de, 'a, 'r> EnumAccess<'de> for Variant<'a, 'r> {
    type Error = Error;
    type Variant = Redacted<'a, 'r>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), Error> {
        let name = seed.deserialize(IntoDeserializer::<Error>::into_deserializer(self.name))?;
        Ok((name, self.contents))
    }
}

impl<'de> VariantAccess<'de> for Redacted<'_, '_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_struct("", fields, visitor)
    }
}
