//! Single requests to nf_tables, which take and give the payloads of its messages.

use std::borrow::Cow;
use std::io;

use bytes::Bytes;

use super::uapi::{chain, element, elements, expression, generation, lookup, message};
use super::uapi::{rule, set, table};
use crate::netfilter::wire::{ANY_FAMILY, Attributes, Writer, connect};
use crate::platform::{Connection, Message, c_str};

/// Each is answered in a datagram of its own, and all must fit in the socket's buffer.
const MAX_ELEMENTS_BY_KEY: u32 = 16;

/// An object's family, its table's name, and its own.
pub type Path<'a> = (u8, Cow<'a, str>, Cow<'a, str>);

/// Every kind of object names its table in the same attribute.
pub fn path(payload: &[u8], name: u16) -> Path<'_> {
    let text = |kind| {
        c_str(
            Attributes::of_message(payload)
                .bytes(kind)
                .unwrap_or_default(),
        )
    };
    (family(payload), text(table::NAME), text(name))
}

pub fn sets_used_by(rule: &[u8]) -> impl Iterator<Item = Path<'_>> {
    expressions(rule, "lookup").filter_map(move |data| {
        let (family, table, _) = path(rule, table::NAME);
        Some((family, table, c_str(data.bytes(lookup::SET)?)))
    })
}

/// Asks on a socket of its own, since a dump that failed may have left messages on another.
pub fn generation() -> io::Result<Option<u32>> {
    let request = Writer::default().into_message(ANY_FAMILY);
    let answers = connect()?.request(message::GET_GENERATION, &request)?;
    Ok(answers
        .first()
        .and_then(|answer| Attributes::of_message(&answer.payload).number(generation::ID)))
}

pub fn list_all(connection: &Connection, kind: u16) -> io::Result<Vec<Bytes>> {
    let request = Writer::default().into_message(ANY_FAMILY);
    connection.dump(kind, &request).map(payloads)
}

pub fn rules(connection: &Connection, chain: &[u8]) -> io::Result<Vec<Bytes>> {
    let request = naming(chain, chain::NAME, rule::CHAIN).into_message(family(chain));
    connection.dump(message::GET_RULE, &request).map(payloads)
}

pub fn elements(connection: &Connection, set: &[u8]) -> io::Result<Vec<Bytes>> {
    let request = naming(set, set::NAME, elements::SET).into_message(family(set));
    (connection.dump(message::GET_ELEMENTS, &request)).map(payloads)
}

/// The elements of a map by which `rule` picks an endpoint, if their keys count from 0.
///
/// The kernel goes through a table's sets three times for a dump, and once for a request by key.
/// A set never outgrows its size, so one that has as many keys as that has no others.
pub fn numbered_elements(connection: &Connection, set: &[u8], rule: &[u8]) -> Option<Vec<Bytes>> {
    expressions(rule, "numgen").next()?;
    let header = Attributes::of_message(set);
    let size = header.nested(set::DESCRIPTION).number(set::SIZE)?;
    if !(1..=MAX_ELEMENTS_BY_KEY).contains(&size)
        || header.number(set::FLAGS)? & set::HAS_INTERVALS != 0
    {
        return None;
    }
    let keys = (0..size).map(|key| Writer::default().value(element::KEY, &key.to_ne_bytes()));
    let request = naming(set, set::NAME, elements::SET)
        .list(elements::LIST, keys)
        .into_message(family(set));
    let found = connection.request(message::GET_ELEMENTS, &request).ok()?;
    (found.len() == size as usize).then(|| payloads(found))
}

fn expressions<'a>(rule: &'a [u8], name: &'a str) -> impl Iterator<Item = Attributes<'a>> {
    let all = Attributes::of_message(rule).nested(rule::EXPRESSIONS);
    all.items()
        .filter(move |item| (item.bytes(expression::NAME)).is_some_and(|own| c_str(own) == name))
        .map(|item| item.nested(expression::DATA))
}

/// Names a chain or set in a request. `name` and `asked_as` are its name's attribute in each.
fn naming(container: &[u8], name: u16, asked_as: u16) -> Writer {
    let value = |kind| (Attributes::of_message(container).bytes(kind)).unwrap_or_default();
    Writer::default()
        .bytes(table::NAME, value(table::NAME))
        .bytes(asked_as, value(name))
}

fn family(payload: &[u8]) -> u8 {
    payload.first().copied().unwrap_or(ANY_FAMILY)
}

fn payloads(messages: Vec<Message>) -> Vec<Bytes> {
    messages.into_iter().map(|one| one.payload).collect()
}
