//! Assembles tables from a dump, and tells those of iptables-nft from native ones.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::netfilter::piece::{joined_comments, steps_of};
use bytes::Bytes;
use tracer_model::net::{Family, Hook};
use tracer_model::netfilter::{Backend, Base, Chain, Entry, Pattern, Table};

use super::machine::{Decoded, Machine};
use super::sets::Sets;
use super::uapi::{chain, counter, hook, rule, table};
use super::{OWN_TABLE_PREFIX, comment_in};
use crate::netfilter::piece::Names;
use crate::netfilter::verdict::verdict_from_code;
use crate::netfilter::wire::{Attributes, family_of};
use crate::netfilter::xtables;
use crate::platform::{attributes, c_str, c_string};

const IPTABLES_TABLES: [&str; 5] = ["filter", "nat", "mangle", "raw", "security"];

/// The payloads of the kernel's messages.
#[derive(Default)]
pub struct Dump {
    #[cfg(any(test, feature = "fuzzing"))]
    pub tables: Vec<Bytes>,
    pub chains: Vec<Bytes>,
    pub rules: Vec<Bytes>,
    pub sets: Vec<Bytes>,
    pub elements: Vec<Bytes>,
}

#[cfg(any(test, feature = "fuzzing"))]
pub fn decode(dump: &Dump, names: Names) -> Vec<Table> {
    let mut assembly = Assembly::new(&dump.tables, names);
    assembly.add(dump);
    assembly.finish()
}

/// Tables that gain their chains a batch at a time.
pub struct Assembly {
    tables: Vec<(Table, Sets)>,
    names: Names,
    /// The first batch has the base chains, and so decides whose each table is.
    has_begun: bool,
}

impl Assembly {
    pub fn new(tables: &[Bytes], names: Names) -> Self {
        let tables = tables.iter().filter_map(|payload| empty_table(payload));
        Self {
            tables: tables.map(|table| (table, Sets::default())).collect(),
            names,
            has_begun: false,
        }
    }

    /// `batch` has whole chains, their anonymous sets, and any named sets not yet given.
    pub fn add(&mut self, batch: &Dump) {
        let lists = [&batch.chains, &batch.rules, &batch.sets, &batch.elements];
        let lists = lists.map(|list| by_table(list));
        for (table, sets) in &mut self.tables {
            let key = (table.family as u8, Cow::Owned(table.name.to_string()));
            let [chains, rules, new_sets, elements] =
                (lists.each_ref()).map(|all| all.get(&key).map_or(&[][..], Vec::as_slice));
            sets.begin_batch(new_sets, elements, std::mem::take(&mut table.sets));
            let mut rules = decode_rules(table.family, rules, sets, self.names);
            table.sets = sets.end_batch();
            let chains = chains.iter().filter_map(|message| {
                let (name, chain) = decode_chain(table.family, *message)?;
                let rules = rules.remove(name.as_str()).unwrap_or_default();
                Some((name, chain, rules))
            });
            let chains = Vec::from_iter(chains);
            if !self.has_begun && is_of_iptables(table, &chains) {
                table.backend = Backend::IptablesNft;
            }
            chains.into_iter().for_each(|draft| add_chain(table, draft));
        }
        self.has_begun = true;
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().map(|(table, _)| table)
    }

    pub fn finish(self) -> Vec<Table> {
        self.tables.into_iter().map(|(table, _)| table).collect()
    }
}

/// A chain's name, the chain without its rules, and those.
type Draft<'a> = (String, Chain, Vec<(Attributes<'a>, Decoded)>);

/// `None` for one of nettrace's own.
fn empty_table(payload: &[u8]) -> Option<Table> {
    let header = Attributes::of_message(payload);
    let (family, name) = (family_of(payload)?, header.string(table::NAME)?);
    let flags = header.number(table::FLAGS).unwrap_or(0);
    if flags & table::IS_OWNED != 0 && name.starts_with(OWN_TABLE_PREFIX) {
        return None;
    }
    let mut table = Table::new(Backend::Nftables, family, name.into());
    table.dormant = flags & table::IS_DORMANT != 0;
    table.owned = flags & table::IS_OWNED != 0;
    Some(table)
}

fn by_table(payloads: &[Bytes]) -> BTreeMap<(u8, Cow<'_, str>), Vec<Attributes<'_>>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for payload in payloads {
        let message = Attributes::of_message(payload);
        // Every kind of object names its table in the same attribute.
        if let Some(key) = payload
            .first()
            .copied()
            .zip(message.bytes(chain::TABLE).map(c_str))
        {
            groups.entry(key).or_default().push(message);
        }
    }
    groups
}

fn decode_chain(family: Family, message: Attributes) -> Option<(String, Chain)> {
    let base = decode_base(family, message);
    Some((
        message.string(chain::NAME)?,
        Chain {
            base,
            ..Chain::default()
        },
    ))
}

fn decode_base(family: Family, message: Attributes) -> Option<Base> {
    let attachment = message.nested(chain::HOOK);
    let listed = attributes(attachment.nested(hook::DEVICES).0).map(|(kind, name)| match kind {
        hook::DEVICE_PREFIX => Pattern::NamePrefix(c_string(name).into()),
        _ => Pattern::Name(c_string(name).into()),
    });
    let mut devices: Vec<_> = listed.collect();
    if devices.is_empty() {
        devices.extend(
            attachment
                .string(hook::DEVICE)
                .map(|name| Pattern::Name(name.into())),
        );
    }
    Some(Base {
        hook: Hook::from_number(family, attachment.number(hook::NUMBER)?)?,
        priority: attachment.number(hook::PRIORITY)? as i32,
        policy: verdict_from_code(message.number(chain::POLICY)? as i32),
        nat: message
            .string(chain::TYPE)
            .is_some_and(|kind| kind == "nat"),
        devices,
        packets: message.nested(chain::COUNTERS).long(counter::PACKETS),
    })
}

/// By chain.
fn decode_rules<'a>(
    family: Family,
    messages: &[Attributes<'a>],
    sets: &mut Sets,
    names: Names,
) -> BTreeMap<Cow<'a, str>, Vec<(Attributes<'a>, Decoded)>> {
    let mut decoded: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for message in messages {
        let rule = Machine::new(family, names, sets).run(message.nested(rule::EXPRESSIONS));
        let chain = c_str(message.bytes(rule::CHAIN).unwrap_or_default());
        decoded.entry(chain).or_default().push((*message, rule));
    }
    decoded
}

fn is_of_iptables(table: &Table, chains: &[Draft]) -> bool {
    let may_be = matches!(table.family, Family::Ip | Family::Ip6)
        && IPTABLES_TABLES.contains(&table.name.as_str());
    let mut rules = chains.iter().flat_map(|(_, _, rules)| rules);
    let has_extensions = rules.any(|(_, rule)| rule.has_extensions);
    let shows_it =
        |draft: &Draft| looks_like_iptables(draft) && (has_extensions || draft.1.base.is_some());
    may_be && (chains.iter().any(shows_it) || chains.iter().all(looks_like_iptables))
}

fn add_chain(table: &mut Table, draft: Draft) {
    let is_foreign = table.backend == Backend::IptablesNft && !looks_like_iptables(&draft);
    let (name, mut chain, rules) = draft;
    chain.backend = is_foreign.then_some(Backend::Nftables);
    let backend = chain.backend.unwrap_or(table.backend);
    chain.rules.reserve_exact(rules.len());
    for (message, rule) in rules {
        chain.rules.push(entry(backend, &name, message, rule));
    }
    table.chains.insert(name.into(), chain);
}

/// iptables-nft names a base chain after its hook, gives each rule a counter, and uses no sets.
fn looks_like_iptables((name, chain, rules): &Draft) -> bool {
    let is_built_in = |base: &Base| {
        *name == base.hook.to_string().to_uppercase()
            && [-300, -150, -100, 0, 50, 100, 150].contains(&base.priority)
    };
    rules.iter().any(|(_, rule)| rule.has_extensions)
        || chain.base.as_ref().is_none_or(is_built_in)
            && rules
                .iter()
                .all(|(_, rule)| rule.packets.is_some() && !rule.is_native_only)
}

fn entry(backend: Backend, chain: &str, message: Attributes, rule: Decoded) -> Entry {
    let comment = message.bytes(rule::USER_DATA).and_then(comment_in);
    let text = if backend == Backend::Nftables {
        let words = rule
            .pieces
            .iter()
            .map(|piece| piece.nft.as_str())
            .filter(|words| !words.is_empty());
        let quoted = (comment.as_ref()).map(|comment| format!("comment \"{comment}\""));
        Vec::from_iter(words.chain(quoted.as_deref())).join(" ")
    } else {
        xtables::rule_text(chain, &rule.pieces, comment.as_deref())
    };
    Entry {
        handle: message.long(rule::HANDLE),
        text: text.into(),
        comment: joined_comments(&rule.pieces, comment.as_deref()),
        purpose: None,
        packets: rule.packets,
        steps: steps_of(rule.pieces),
    }
}
