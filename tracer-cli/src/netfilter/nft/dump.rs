//! Reads the whole nftables ruleset as it was at one moment.
//!
//! That takes many requests, so it starts again if the ruleset's generation has changed meanwhile.
//! Anonymous sets, of which kube-proxy has one for each Service, cannot change, so later attempts
//! reuse them. A ruleset that always changes faster than it can be listed cannot be read.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bytes::Bytes;

use super::sets::changes_with_traffic;
use super::uapi::{chain, elements, generation, message, rule, set, table};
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
                None => list(
                    connection,
                    message::GET_ELEMENTS,
                    contents_request(payload, set::NAME, elements::SET),
                )?,
            };
            anonymous.extend(identity.map(|identity| (identity, found.clone())));
            elements.extend(found);
        }
        // The kernel finds its place anew for each page of a dump, so one for all rules is quadratic.
        let (chains, mut rules) = (all(message::GET_CHAIN)?, Vec::new());
        for payload in &chains {
            rules.extend(list(
                connection,
                message::GET_RULE,
                contents_request(payload, chain::NAME, rule::CHAIN),
            )?);
        }
        Ok(Self {
            tables,
            chains,
            rules,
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

/// Asks for what a chain or set holds. `name` and `asked_as` are its name's attribute in each.
fn contents_request(container: &[u8], name: u16, asked_as: u16) -> Vec<u8> {
    let attributes = Attributes::of_message(container);
    // Every kind of object names its table in the same attribute.
    Writer::default()
        .bytes(
            table::NAME,
            attributes.bytes(table::NAME).unwrap_or_default(),
        )
        .bytes(asked_as, attributes.bytes(name).unwrap_or_default())
        .into_message(container.first().copied().unwrap_or(ANY_FAMILY))
}

/// Asks on a socket of its own, since a dump that failed may have left messages on another.
fn generation() -> io::Result<Option<u32>> {
    let request = Writer::default().into_message(ANY_FAMILY);
    let answers = connect()?.request(message::GET_GENERATION, &request)?;
    Ok(answers
        .first()
        .and_then(|answer| Attributes::of_message(&answer.payload).number(generation::ID)))
}
