//! Netfilter's netlink encoding: a four-byte header, then attributes with big-endian numbers.

use std::io;

use bytes::BufMut;
use netlink_packet_core::NLA_F_NESTED;
use tracer_model::net::Family;

use crate::platform::abi::NETLINK_NETFILTER;
use crate::platform::{Connection, attribute, attributes, c_string};

pub const ANY_FAMILY: u8 = 0;

pub fn connect() -> io::Result<Connection> {
    Connection::open(NETLINK_NETFILTER)
}

#[derive(Clone, Copy, Default)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    pub fn of_message(payload: &'a [u8]) -> Self {
        Self(payload.get(4..).unwrap_or_default())
    }

    pub fn bytes(self, kind: u16) -> Option<&'a [u8]> {
        attribute(self.0, kind)
    }

    /// Empty if absent.
    pub fn nested(self, kind: u16) -> Self {
        Self(self.bytes(kind).unwrap_or_default())
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        attributes(self.0).map(|(_, value)| Self(value))
    }

    pub fn string(self, kind: u16) -> Option<String> {
        self.bytes(kind).map(c_string)
    }

    /// A number of one, two or four bytes.
    pub fn number(self, kind: u16) -> Option<u32> {
        big_endian(self.bytes(kind)?)
    }

    pub fn long(self, kind: u16) -> Option<u64> {
        Some(u64::from_be_bytes(self.bytes(kind)?.try_into().ok()?))
    }

    /// The bytes in an nftables data attribute.
    pub fn value(self, kind: u16) -> Option<&'a [u8]> {
        self.nested(kind).bytes(DATA_VALUE)
    }
}

pub const DATA_VALUE: u16 = 1;
pub const DATA_VERDICT: u16 = 2;
pub const VERDICT_CODE: u16 = 1;
pub const VERDICT_CHAIN: u16 = 2;
const LIST_ITEM: u16 = 1;

pub fn big_endian(bytes: &[u8]) -> Option<u32> {
    (1..=4).contains(&bytes.len()).then(|| {
        bytes
            .iter()
            .fold(0, |number, byte| number << 8 | u32::from(*byte))
    })
}

pub fn family_of(payload: &[u8]) -> Option<Family> {
    Family::from_number(*payload.first()?)
}

/// Builds attributes. A value must stay under 64 KiB.
#[derive(Clone, Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.put_u16_ne((value.len() + 4) as u16);
        self.0.put_u16_ne(kind);
        self.0.put_slice(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn string(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn nested(self, kind: u16, inner: Writer) -> Self {
        self.bytes(kind | NLA_F_NESTED, &inner.0)
    }

    pub fn list(self, kind: u16, items: impl IntoIterator<Item = Writer>) -> Self {
        let items = items.into_iter();
        self.nested(
            kind,
            items.fold(Self::default(), |list, item| list.nested(LIST_ITEM, item)),
        )
    }

    /// An nftables data attribute.
    pub fn value(self, kind: u16, value: &[u8]) -> Self {
        self.nested(kind, Self::default().bytes(DATA_VALUE, value))
    }

    pub fn into_message(self, family: u8) -> Vec<u8> {
        [&[family, 0, 0, 0], &self.0[..]].concat()
    }
}
