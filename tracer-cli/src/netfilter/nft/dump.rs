//! Reads the whole nftables ruleset as it was at one moment.

use std::io;
use std::time::Duration;

use bytes::Bytes;

use super::sets::changes_with_traffic;
use super::uapi::{elements, generation, message, set};
use crate::netfilter::wire::{ANY_FAMILY, Attributes, Writer, connect};
use crate::netlink::Connection;

const ATTEMPTS: u64 = 6;

/// The payloads of the kernel's messages.
#[derive(Default)]
pub struct Dump {
    pub tables: Vec<Bytes>,
    pub chains: Vec<Bytes>,
    pub rules: Vec<Bytes>,
    pub sets: Vec<Bytes>,
    pub elements: Vec<Bytes>,
}

impl Dump {
    pub fn read() -> io::Result<Self> {
        for attempt in 0..ATTEMPTS {
            std::thread::sleep(Duration::from_millis(20 * attempt));
            // A dump that failed may have left messages on its socket.
            let connection = connect()?;
            let before = generation(&connection)?;
            let dump = Self::read_once(&connection);
            // A change also explains an error, such as a set that has gone.
            if generation(&connect()?)? == before {
                return dump;
            }
        }
        Err(io::Error::other("they kept changing while being read"))
    }

    fn read_once(connection: &Connection) -> io::Result<Self> {
        let list = |kind, request: Vec<u8>| -> io::Result<Vec<Bytes>> {
            let messages = connection.dump(kind, &request)?;
            Ok(messages
                .into_iter()
                .map(|message| message.payload)
                .collect())
        };
        let all = |kind| list(kind, Writer::default().into_message(ANY_FAMILY));
        let mut dump = Self {
            tables: all(message::GET_TABLE)?,
            chains: all(message::GET_CHAIN)?,
            rules: all(message::GET_RULE)?,
            sets: all(message::GET_SET)?,
            elements: Vec::new(),
        };
        for payload in &dump.sets {
            let set = Attributes::of_message(payload);
            if let (Some(family), Some(table), Some(name)) =
                (payload.first(), set.bytes(set::TABLE), set.bytes(set::NAME))
                && !changes_with_traffic(set.number(set::FLAGS).unwrap_or(0))
            {
                let request = Writer::default()
                    .bytes(elements::TABLE, table)
                    .bytes(elements::SET, name);
                dump.elements
                    .extend(list(message::GET_ELEMENTS, request.into_message(*family))?);
            }
        }
        Ok(dump)
    }
}

fn generation(connection: &Connection) -> io::Result<Option<u32>> {
    let answers = connection.request(
        message::GET_GENERATION,
        &Writer::default().into_message(ANY_FAMILY),
    )?;
    Ok(answers
        .first()
        .and_then(|answer| Attributes::of_message(&answer.payload).number(generation::ID)))
}
