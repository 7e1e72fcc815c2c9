//! How redaction reaches every name and address in a value. What replaces them is not decided here.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use super::Kind;

pub trait StandIns {
    fn name(&mut self, kind: Kind, name: &str) -> String;
    fn address(&mut self, address: IpAddr) -> IpAddr;
    fn range(&mut self, range: IpNet) -> IpNet;
}

/// `String` does not have this, so a field of that type does not compile. Numbers stay as they
/// are: never store an address as one.
pub trait Redact {
    fn redacted(&self, with: &mut dyn StandIns) -> Self;
}

/// For `#[redact(unchanged)]`.
pub fn unchanged<T: Clone>(value: &T, _: &mut dyn StandIns) -> T {
    value.clone()
}

macro_rules! harmless {
    ($($name:ty),+) => {$(
        impl Redact for $name {
            fn redacted(&self, _: &mut dyn StandIns) -> Self {
                *self
            }
        }
    )+};
}

harmless!(bool, u8, u16, u32, u64, usize, i32, i64, f64, Duration);

impl Redact for IpAddr {
    fn redacted(&self, with: &mut dyn StandIns) -> Self {
        with.address(*self)
    }
}

impl Redact for SocketAddr {
    fn redacted(&self, with: &mut dyn StandIns) -> Self {
        Self::new(with.address(self.ip()), self.port())
    }
}

impl Redact for IpNet {
    fn redacted(&self, with: &mut dyn StandIns) -> Self {
        with.range(*self)
    }
}

macro_rules! containers {
    ($($name:ty, [$($bounds:tt)*], |$value:ident, $with:ident| $body:expr;)+) => {$(
        impl<$($bounds)*> Redact for $name {
            fn redacted(&self, $with: &mut dyn StandIns) -> Self {
                let $value = self;
                $body
            }
        }
    )+};
}

containers! {
    Option<T>, [T: Redact], |it, with| it.as_ref().map(|one| one.redacted(with));
    Box<T>, [T: Redact], |it, with| T::redacted(it, with).into();
    Arc<T>, [T: Redact], |it, with| T::redacted(it, with).into();
    Vec<T>, [T: Redact], |it, with| it.iter().map(|one| one.redacted(with)).collect();
    BTreeSet<T>, [T: Redact + Ord], |it, with| it.iter().map(|one| one.redacted(with)).collect();
    (A, B), [A: Redact, B: Redact], |it, with| (it.0.redacted(with), it.1.redacted(with));
    BTreeMap<K, V>, [K: Redact + Ord, V: Redact], |it, with| {
        let entry = |(key, value): (&K, &V)| (key.redacted(with), value.redacted(with));
        it.iter().map(entry).collect()
    };
}
