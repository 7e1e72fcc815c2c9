//! Decodes a legacy table, which is one array of entries.
//!
//! A built-in chain starts at an offset that the table's header gives, and a user's chain after an
//! `ERROR` entry that holds its name. Each ends with an entry for its policy or its return, and
//! jumps name their target by offset.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::netfilter::piece::{joined_comments, steps_of};
use tracer_model::net::{Family, Hook};
use tracer_model::netfilter::{
    Backend, Base, Chain, Condition, Entry, Field, Interest, Pattern, Step, Table,
    belongs_to_a_service,
};

use super::blob::Blob;
use super::sockopt::INFO_LEN;
use super::{Extension, rule_text};
use crate::netfilter::piece::{Names, Piece};
use crate::platform::c_str;

const EXTENSION_HEADER_LEN: usize = 32;
const BYTES_GIVEN_BACK_AT_ONCE: usize = 1 << 20;

/// Offsets in `ipt_entry` or `ip6t_entry`.
struct Layout {
    address_len: usize,
    flags: usize,
    goto_flag: u32,
    target_offset: usize,
    packets: usize,
    matches: usize,
}

const IPV4: Layout = Layout {
    address_len: 4,
    flags: 82,
    goto_flag: 2,
    target_offset: 88,
    packets: 96,
    matches: 112,
};
const IPV6: Layout = Layout {
    address_len: 16,
    flags: 131,
    goto_flag: 4,
    target_offset: 140,
    packets: 152,
    matches: 168,
};

struct RawEntry<'a> {
    family: Family,
    layout: &'static Layout,
    offset: usize,
    bytes: Blob<'a>,
    matches: &'a [u8],
    target: RawExtension<'a>,
}

/// Its name, and its bytes with their header.
type RawExtension<'a> = (Cow<'a, str>, Blob<'a>);

/// Where a chain's entries are.
type Run = Range<usize>;

/// What has to be known of the whole table before any chain can be decoded.
struct Outline {
    family: Family,
    chain_at: BTreeMap<usize, String>,
    hooks: HashMap<usize, Hook>,
    runs: Vec<Run>,
}

/// `raw` is the table's `ipt_getinfo`, followed by its entries.
pub fn decode(
    family: Family,
    mut raw: Vec<u8>,
    interest: &Interest,
    names: Names,
) -> Option<Table> {
    let (info, body) = raw.split_at_checked(INFO_LEN)?;
    let info = Blob(info);
    let mut table = Table::new(Backend::IptablesLegacy, family, info.string(0, 32)?.into());
    let outline = Outline::of(family, info, body)?;
    let named = (outline.runs.iter()).map(|run| Some((outline.chain_at.get(&run.start)?, run)));
    let all: Vec<_> = named.collect::<Option<_>>()?;
    let (mut later, mut next): (Vec<_>, Vec<_>) =
        (all.iter().copied()).partition(|(name, _)| belongs_to_a_service(&table.name, name));
    if !interest.puts_off(later.len()) {
        // From the end, so that the bytes can be given back as the table grows.
        for (name, run) in all.into_iter().rev() {
            outline.add_chain(&mut table, name, &raw[INFO_LEN..], run, names)?;
            raw.truncate(INFO_LEN + run.start);
            if raw.capacity() - raw.len() > BYTES_GIVEN_BACK_AT_ONCE {
                raw.shrink_to_fit();
            }
        }
        return Some(table);
    }
    while !next.is_empty() {
        for (name, run) in next {
            outline.add_chain(&mut table, name, body, run, names)?;
        }
        let missing = interest.missing_chains(&table);
        next = later
            .extract_if(.., |(name, _)| missing.contains(name.as_str()))
            .collect();
    }
    Some(table)
}

impl Outline {
    fn of(family: Family, info: Blob, body: &[u8]) -> Option<Self> {
        let (mut chain_at, mut hooks) = (BTreeMap::new(), HashMap::new());
        let valid_hooks = info.u32(32)?;
        for number in (0..5).filter(|number| valid_hooks & 1 << number != 0) {
            let hook = Hook::from_number(family, number)?;
            let offset = info.u32(36 + 4 * number as usize)? as usize;
            chain_at.insert(offset, hook.to_string().to_uppercase());
            hooks.insert(offset, hook);
        }
        let (mut runs, mut offset) = (Vec::<Run>::new(), 0);
        while offset < body.len() {
            let entry = RawEntry::at(family, body, offset)?;
            match runs.last_mut() {
                _ if entry.is_heading() => {
                    let name = entry.target.1.string(EXTENSION_HEADER_LEN, 30)?;
                    chain_at.insert(entry.end(), name);
                }
                Some(run) if !chain_at.contains_key(&offset) => run.end = entry.end(),
                _ => runs.push(offset..entry.end()),
            }
            offset = entry.end();
        }
        Some(Self {
            family,
            chain_at,
            hooks,
            runs,
        })
    }

    fn add_chain(
        &self,
        table: &mut Table,
        name: &str,
        body: &[u8],
        run: &Run,
        names: Names,
    ) -> Option<()> {
        let (mut entries, mut offset) = (Vec::new(), run.start);
        while offset < run.end {
            let entry = RawEntry::at(self.family, body, offset)?;
            offset = entry.end();
            entries.push(entry);
        }
        let (last, rules) = entries.split_last()?;
        let mut chain = Chain::default();
        chain.rules.reserve_exact(rules.len());
        for rule in rules {
            chain.rules.push(rule.decode(name, &self.chain_at, names)?);
        }
        if let Some(&hook) = self.hooks.get(&run.start) {
            chain.base = Some(Base {
                hook,
                priority: priority(&table.name, hook),
                policy: last.verdict(&self.chain_at)?.steps.first()?.verdict()?,
                nat: table.name == "nat",
                devices: Vec::new(),
                packets: last.bytes.u64(last.layout.packets),
            });
        }
        table.chains.insert(name.into(), chain);
        Some(())
    }
}

fn priority(table: &str, hook: Hook) -> i32 {
    match (table, hook) {
        ("raw", _) => -300,
        ("mangle", _) => -150,
        ("nat", Hook::Prerouting | Hook::Output) => -100,
        ("nat", _) => 100,
        ("security", _) => 50,
        _ => 0,
    }
}

/// The first of `bytes`, and what follows it.
fn split_extension(bytes: &[u8]) -> Option<(RawExtension<'_>, &[u8])> {
    let len = Some(Blob(bytes).u16(0)? as usize).filter(|len| *len >= EXTENSION_HEADER_LEN)?;
    let (whole, after) = bytes.split_at_checked(len)?;
    Some(((c_str(Blob(whole).bytes(2, 29)?), Blob(whole)), after))
}

impl<'a> RawEntry<'a> {
    fn at(family: Family, body: &'a [u8], offset: usize) -> Option<Self> {
        let layout = if family == Family::Ip6 { &IPV6 } else { &IPV4 };
        let len = Blob(body).u16(offset + layout.target_offset + 2)? as usize;
        let bytes = Blob(Blob(body).bytes(offset, len)?);
        let target_offset = bytes.u16(layout.target_offset)? as usize;
        let (target, after) = split_extension(bytes.0.get(target_offset..)?)?;
        after.is_empty().then_some(Self {
            family,
            layout,
            offset,
            bytes,
            matches: bytes.0.get(layout.matches..target_offset)?,
            target,
        })
    }

    fn is_heading(&self) -> bool {
        self.target.0 == "ERROR"
    }

    fn end(&self) -> usize {
        self.offset + self.bytes.0.len()
    }

    fn decode(
        &self,
        chain: &str,
        chain_at: &BTreeMap<usize, String>,
        names: Names,
    ) -> Option<Entry> {
        let mut pieces = self.header()?;
        let mut rest = self.matches;
        while !rest.is_empty() {
            let (extension, after) = split_extension(rest)?;
            pieces.push(self.extension(&extension)?.as_match(names));
            rest = after;
        }
        pieces.push(match &*self.target.0 {
            "" => self.verdict(chain_at)?,
            _ => self.extension(&self.target)?.as_target(),
        });
        Some(Entry {
            handle: None,
            text: rule_text(chain, &pieces, None).into(),
            comment: joined_comments(&pieces, None),
            purpose: None,
            packets: self.bytes.u64(self.layout.packets),
            steps: steps_of(pieces),
        })
    }

    fn extension<'b>(&self, (name, whole): &'b RawExtension<'b>) -> Option<Extension<'b>> {
        Some(Extension {
            family: self.family,
            name,
            revision: whole.u8(EXTENSION_HEADER_LEN - 1)?,
            data: whole.0.get(EXTENSION_HEADER_LEN..)?,
        })
    }

    /// The matches that need no extension: addresses, interfaces and protocol.
    fn header(&self) -> Option<Vec<Piece>> {
        let (bytes, len) = (self.bytes, self.layout.address_len);
        let inverted = bytes.u8(self.layout.flags + 1)?;
        let address = |index: usize| {
            Some(Pattern::masked(
                bytes.bytes(index * len, len)?,
                bytes.bytes((index + 2) * len, len)?,
            ))
        };
        let interfaces = 4 * len;
        let parts = [
            (Field::Source, address(0)?, 0x08),
            (Field::Destination, address(1)?, 0x10),
            (
                Field::Input,
                bytes.interface(interfaces, interfaces + 32)?,
                0x01,
            ),
            (
                Field::Output,
                bytes.interface(interfaces + 16, interfaces + 48)?,
                0x02,
            ),
            (
                Field::Protocol,
                Pattern::Number(bytes.u16(interfaces + 64)?),
                0x40,
            ),
        ];
        let mut pieces = Vec::new();
        for (field, pattern, inversion) in parts {
            let negated = inverted & inversion != 0;
            let fits_all = match &pattern {
                Pattern::Network(network) => network.prefix_len() == 0,
                Pattern::NamePrefix(prefix) => prefix.is_empty(),
                other => *other == Pattern::Number(0),
            };
            if negated || !fits_all {
                pieces.push(Piece::condition(
                    "",
                    Condition::is(field, pattern).negated_if(negated),
                ));
            }
        }
        if self.family == Family::Ip && bytes.u8(self.layout.flags)? & 1 != 0 {
            let text = if inverted & 0x20 == 0 { "-f" } else { "! -f" };
            pieces.push(Piece {
                iptables: Some(text.into()),
                ..Piece::condition("", Condition::Unknown)
            });
        }
        Some(pieces)
    }

    /// The standard target: a verdict as `-verdict - 1`, or the offset to go on at.
    fn verdict(&self, chain_at: &BTreeMap<usize, String>) -> Option<Piece> {
        let is_goto = self.bytes.u8(self.layout.flags)? & self.layout.goto_flag != 0;
        let step = match self.target.1.u32(EXTENSION_HEADER_LEN)? as i32 {
            -1 => Step::Drop,
            -2 => Step::Accept,
            -4 => Step::Queue,
            -5 => Step::Return,
            offset if offset as usize == self.end() => return Some(Piece::default()),
            offset => match chain_at.get(&(offset as usize)).cloned() {
                Some(chain) if is_goto => Step::Goto(chain.into()),
                Some(chain) => Step::Jump(chain.into()),
                None => return Some(Piece::new("verdict", [Step::Unknown])),
            },
        };
        Some(Piece::new("", [step]))
    }
}
