//! Reads the nftables ruleset as it was at one moment.
//!
//! That takes many requests, so it starts again if the ruleset's generation has changed meanwhile.
//! Anonymous sets, of which kube-proxy has one for each Service, cannot change, so later attempts
//! reuse them. A ruleset that always changes faster than it can be listed cannot be read.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::io;
use std::time::Duration;

use bytes::Bytes;
use tracer_model::netfilter::{Interest, Table, belongs_to_a_service};

use super::sets::changes_with_traffic;
use super::tables::{Dump, decode};
use super::uapi::{chain, elements, expression, generation, lookup, message, rule, set, table};
use crate::netfilter::piece::Names;
use crate::netfilter::wire::{ANY_FAMILY, Attributes, Writer, connect};
use crate::platform::{Connection, c_str};

const ATTEMPTS: u64 = 8;

/// Elements by the handles of their table and set. Unlike names, these are never used again.
type AnonymousSets = HashMap<(u64, u64), Vec<Bytes>>;

pub fn read(interest: &Interest, names: Names) -> io::Result<Vec<Table>> {
    let mut anonymous = AnonymousSets::new();
    for attempt in 0..ATTEMPTS {
        std::thread::sleep(Duration::from_millis(10 * attempt));
        let before = generation()?;
        let mut reader = Reader {
            connection: connect()?,
            anonymous: &mut anonymous,
            dump: Dump::default(),
            unread_sets: Vec::new(),
        };
        let outcome = reader.read(interest, names);
        // A change also explains an error, such as a set that has gone.
        if generation()? == before {
            return outcome.map(|()| decode(&reader.dump, names));
        }
    }
    Err(io::Error::other("they kept changing while being read"))
}

struct Reader<'a> {
    connection: Connection,
    anonymous: &'a mut AnonymousSets,
    dump: Dump,
    unread_sets: Vec<Bytes>,
}

impl Reader<'_> {
    fn read(&mut self, interest: &Interest, names: Names) -> io::Result<()> {
        let all = |kind| {
            list(
                &self.connection,
                kind,
                Writer::default().into_message(ANY_FAMILY),
            )
        };
        self.dump.tables = all(message::GET_TABLE)?;
        self.unread_sets = all(message::GET_SET)?;
        let (mut later, mut next): (Vec<_>, Vec<_>) =
            all(message::GET_CHAIN)?.into_iter().partition(|payload| {
                let (_, table, chain) = path(payload, chain::NAME);
                belongs_to_a_service(&table, &chain)
            });
        if !interest.puts_off(later.len()) {
            next.append(&mut later);
        }
        while !next.is_empty() {
            self.add_chains(std::mem::take(&mut next))?;
            if later.is_empty() {
                break;
            }
            for table in decode(&self.dump, names) {
                let missing = interest.missing_chains(&table);
                if !missing.is_empty() {
                    next.extend(later.extract_if(.., |payload| {
                        let (family, owner, chain) = path(payload, chain::NAME);
                        missing.contains(&*chain)
                            && (family, &*owner) == (table.family as u8, &table.name)
                    }));
                }
            }
        }
        Ok(())
    }

    /// With their rules, and the sets that those look things up in.
    fn add_chains(&mut self, chains: Vec<Bytes>) -> io::Result<()> {
        // The kernel finds its place anew for each page of a dump, so one for all rules is quadratic.
        let mut rules = Vec::new();
        for payload in &chains {
            let request = contents_request(payload, chain::NAME, rule::CHAIN);
            rules.extend(list(&self.connection, message::GET_RULE, request)?);
        }
        let used: HashSet<_> = rules.iter().flat_map(|rule| sets_used_by(rule)).collect();
        let is_used = |payload: &mut Bytes| used.contains(&path(payload, set::NAME));
        for payload in Vec::from_iter(self.unread_sets.extract_if(.., is_used)) {
            self.add_set(payload)?;
        }
        self.dump.chains.extend(chains);
        self.dump.rules.extend(rules);
        Ok(())
    }

    fn add_set(&mut self, payload: Bytes) -> io::Result<()> {
        let set = Attributes::of_message(&payload);
        let flags = set.number(set::FLAGS).unwrap_or(0);
        if !changes_with_traffic(flags) {
            let owner = path(&payload, table::NAME);
            let mut tables = self.dump.tables.iter();
            let identity = tables
                .find(|table| path(table, table::NAME) == owner)
                .and_then(|table| Attributes::of_message(table).long(table::HANDLE))
                .zip(set.long(set::HANDLE))
                .filter(|_| flags & set::IS_ANONYMOUS != 0);
            let request = contents_request(&payload, set::NAME, elements::SET);
            let found = match identity.and_then(|identity| self.anonymous.get(&identity)) {
                Some(known) => known.clone(),
                None => list(&self.connection, message::GET_ELEMENTS, request)?,
            };
            self.anonymous
                .extend(identity.map(|identity| (identity, found.clone())));
            self.dump.elements.extend(found);
        }
        self.dump.sets.push(payload);
        Ok(())
    }
}

/// An object's family, its table's name, and its own.
type Path<'a> = (u8, Cow<'a, str>, Cow<'a, str>);

/// Every kind of object names its table in the same attribute.
fn path(payload: &[u8], name: u16) -> Path<'_> {
    let text = |kind| {
        c_str(
            Attributes::of_message(payload)
                .bytes(kind)
                .unwrap_or_default(),
        )
    };
    (
        payload.first().copied().unwrap_or(ANY_FAMILY),
        text(table::NAME),
        text(name),
    )
}

fn sets_used_by(payload: &[u8]) -> impl Iterator<Item = Path<'_>> {
    let expressions = Attributes::of_message(payload).nested(rule::EXPRESSIONS);
    let lookups = expressions.items().filter(|item| {
        item.bytes(expression::NAME)
            .is_some_and(|name| c_str(name) == "lookup")
    });
    lookups.filter_map(move |item| {
        let (family, table, _) = path(payload, table::NAME);
        Some((
            family,
            table,
            c_str(item.nested(expression::DATA).bytes(lookup::SET)?),
        ))
    })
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
