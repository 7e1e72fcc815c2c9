//! Reads the whole nftables ruleset as it was at one moment.
//!
//! That takes many requests, so it starts again if the ruleset's generation has changed meanwhile.
//! Most requests are for anonymous sets, of which kube-proxy has one for each Service. Those cannot
//! change, so a later attempt reuses them and is quick enough to fit between two syncs. A ruleset
//! that changes faster still cannot be read.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bytes::Bytes;

use super::sets::changes_with_traffic;
use super::uapi::{elements, generation, message, set, table};
use crate::netfilter::wire::{ANY_FAMILY, Attributes, Writer, connect};
use crate::netlink::Connection;

const ATTEMPTS: u64 = 8;

/// The payloads of the kernel's messages.
#[derive(Default)]
pub struct Dump {
    pub tables: Vec<Bytes>,
    pub chains: Vec<Bytes>,
    pub rules: Vec<Bytes>,
    pub sets: Vec<Bytes>,
    pub elements: Vec<Bytes>,
}

/// Elements by the handles of their table and set. Unlike names, these are never used again.
type AnonymousSets = HashMap<(u64, u64), Vec<Bytes>>;

impl Dump {
    pub fn read() -> io::Result<Self> {
        let mut anonymous = AnonymousSets::new();
        for attempt in 0..ATTEMPTS {
            std::thread::sleep(Duration::from_millis(10 * attempt));
            let before = generation()?;
            let dump = Self::read_once(&connect()?, &mut anonymous);
            // A change also explains an error, such as a set that has gone.
            if generation()? == before {
                return dump;
            }
        }
        Err(io::Error::other("they kept changing while being read"))
    }

    fn read_once(connection: &Connection, anonymous: &mut AnonymousSets) -> io::Result<Self> {
        let all = |kind| list(connection, kind, Writer::default().into_message(ANY_FAMILY));
        let (tables, sets) = (all(message::GET_TABLE)?, all(message::GET_SET)?);
        let table_handles: HashMap<_, _> = tables
            .iter()
            .map(|payload| (payload.first(), Attributes::of_message(payload)))
            .map(|(family, table)| {
                (
                    (family, table.bytes(table::NAME)),
                    table.long(table::HANDLE),
                )
            })
            .collect();
        let mut elements = Vec::new();
        for payload in &sets {
            let set = Attributes::of_message(payload);
            let flags = set.number(set::FLAGS).unwrap_or(0);
            if changes_with_traffic(flags) {
                continue;
            }
            let table_handle = table_handles
                .get(&(payload.first(), set.bytes(set::TABLE)))
                .copied()
                .flatten();
            let identity = table_handle
                .zip(set.long(set::HANDLE))
                .filter(|_| flags & set::IS_ANONYMOUS != 0);
            let found = match identity.and_then(|identity| anonymous.get(&identity)) {
                Some(known) => known.clone(),
                None => list_elements(connection, payload)?,
            };
            anonymous.extend(identity.map(|identity| (identity, found.clone())));
            elements.extend(found);
        }
        Ok(Self {
            chains: all(message::GET_CHAIN)?,
            rules: all(message::GET_RULE)?,
            tables,
            sets,
            elements,
        })
    }
}

fn list(connection: &Connection, kind: u16, request: Vec<u8>) -> io::Result<Vec<Bytes>> {
    let messages = connection.dump(kind, &request)?;
    Ok(messages
        .into_iter()
        .map(|message| message.payload)
        .collect())
}

fn list_elements(connection: &Connection, set_payload: &[u8]) -> io::Result<Vec<Bytes>> {
    let set = Attributes::of_message(set_payload);
    let request = Writer::default()
        .bytes(elements::TABLE, set.bytes(set::TABLE).unwrap_or_default())
        .bytes(elements::SET, set.bytes(set::NAME).unwrap_or_default());
    let family = set_payload.first().copied().unwrap_or(ANY_FAMILY);
    list(
        connection,
        message::GET_ELEMENTS,
        request.into_message(family),
    )
}

/// Asks on a socket of its own, since a dump that failed may have left messages on another.
fn generation() -> io::Result<Option<u32>> {
    let request = Writer::default().into_message(ANY_FAMILY);
    let answers = connect()?.request(message::GET_GENERATION, &request)?;
    Ok(answers
        .first()
        .and_then(|answer| Attributes::of_message(&answer.payload).number(generation::ID)))
}
