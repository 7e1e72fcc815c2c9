//! Writes to nf_tables, which takes changes only as transactions.

use std::io;

use netlink_packet_core::{NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE};
use tracer_model::net::Family;

use super::uapi::{
    SUBSYSTEM, chain, element, elements, expression, hook, message, rule, set, table,
};
use crate::netfilter::wire::Writer;
use crate::platform::{Connection, frame};

const BEGIN: u16 = 16;
const END: u16 = 17;
/// Keeps a list of elements within the 64 KiB of an attribute.
const ELEMENTS_PER_MESSAGE: usize = 1024;

/// Changes to one table.
pub struct Batch {
    family: Family,
    table: String,
    messages: Vec<(u16, Writer)>,
}

/// Where a base chain goes. It runs before every other there.
pub struct Attachment<'a> {
    pub hook: u32,
    pub device: Option<&'a str>,
}

pub fn expression(name: &str, data: Writer) -> Writer {
    Writer::default()
        .string(expression::NAME, name)
        .nested(expression::DATA, data)
}

impl Batch {
    pub fn new(family: Family, table: &str) -> Self {
        Self {
            family,
            table: table.into(),
            messages: Vec::new(),
        }
    }

    pub fn add_table(&mut self, flags: u32) {
        self.add(
            message::NEW_TABLE,
            self.in_table().number(table::FLAGS, flags),
        );
    }

    pub fn add_chain(&mut self, name: &str, attachment: Option<Attachment>) {
        let mut chain = self.in_table().string(chain::NAME, name);
        if let Some(Attachment { hook, device }) = attachment {
            let mut place = Writer::default()
                .number(hook::NUMBER, hook)
                .number(hook::PRIORITY, i32::MIN as u32);
            if let Some(device) = device {
                place = place.string(hook::DEVICE, device);
            }
            chain = chain
                .nested(chain::HOOK, place)
                .string(chain::TYPE, "filter");
        }
        self.add(message::NEW_CHAIN, chain);
    }

    pub fn add_rule(&mut self, chain: &str, expressions: Vec<Writer>) {
        self.add(
            message::NEW_RULE,
            self.in_table()
                .string(rule::CHAIN, chain)
                .list(rule::EXPRESSIONS, expressions),
        );
    }

    /// `key_type` is `nft`'s number for the type, without which it could not list the set.
    pub fn add_set(&mut self, name: &str, key_type: u32, key_len: u32) {
        let set = self
            .in_table()
            .string(set::NAME, name)
            .number(set::ID, self.messages.len() as u32);
        self.add(
            message::NEW_SET,
            set.number(set::KEY_TYPE, key_type)
                .number(set::KEY_LEN, key_len),
        );
    }

    pub fn add_elements(&mut self, set: &str, keys: impl IntoIterator<Item = Vec<u8>>) {
        let keys: Vec<_> = keys.into_iter().collect();
        for chunk in keys.chunks(ELEMENTS_PER_MESSAGE) {
            let items = chunk
                .iter()
                .map(|key| Writer::default().value(element::KEY, key));
            self.add(
                message::NEW_ELEMENTS,
                self.in_table()
                    .string(elements::SET, set)
                    .list(elements::LIST, items),
            );
        }
    }

    pub fn commit(self, connection: &Connection) -> io::Result<()> {
        if self.messages.is_empty() {
            return Ok(());
        }
        self.send(connection, true)?.into_iter().collect()
    }

    /// Has the kernel check each change and then undo them all. Gives the outcomes in order.
    pub fn rehearse(self, connection: &Connection) -> io::Result<Vec<io::Result<()>>> {
        self.send(connection, false)
    }

    fn send(self, connection: &Connection, commits: bool) -> io::Result<Vec<io::Result<()>>> {
        let [high, low] = SUBSYSTEM.to_be_bytes();
        let boundary = |kind| frame(kind, 0, &[0, 0, high, low]);
        let mut datagram = boundary(BEGIN);
        // A commit asks only for failures: an answer to each message could overflow the socket.
        let flags = NLM_F_CREATE | NLM_F_APPEND | if commits { 0 } else { NLM_F_ACK };
        for (kind, attributes) in self.messages {
            datagram.extend(frame(
                kind,
                flags,
                &attributes.into_message(self.family as u8),
            ));
        }
        if commits {
            datagram.extend(boundary(END));
        }
        connection.socket().send(&datagram, 0)?;
        // The kernel works through the batch inside `send`, so every answer is waiting by now.
        let mut outcomes = Vec::new();
        loop {
            match connection.receive(libc::MSG_DONTWAIT) {
                Ok(messages) => {
                    outcomes.extend(messages.iter().filter_map(|message| message.outcome()))
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(outcomes),
                Err(error) => return Err(error),
            }
        }
    }

    /// Every kind of object names its table in the same attribute.
    fn in_table(&self) -> Writer {
        Writer::default().string(table::NAME, &self.table)
    }

    fn add(&mut self, kind: u16, attributes: Writer) {
        self.messages.push((kind, attributes));
    }
}
