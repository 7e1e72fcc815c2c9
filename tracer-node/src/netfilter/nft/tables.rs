//! Assembles tables from a dump, and tells those of iptables-nft from native ones.

use std::collections::{BTreeMap, HashMap};

use crate::netfilter::piece::joined_comments;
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
use crate::platform::{attributes, c_string};

const IPTABLES_TABLES: [&str; 5] = ["filter", "nat", "mangle", "raw", "security"];

/// The payloads of the kernel's messages.
#[derive(Default)]
pub struct Dump {
    pub tables: Vec<Bytes>,
    pub chains: Vec<Bytes>,
    pub rules: Vec<Bytes>,
    pub sets: Vec<Bytes>,
    pub elements: Vec<Bytes>,
}

pub fn decode(dump: &Dump, names: Names) -> Vec<Table> {
    let [chains, rules, sets, elements] =
        [&dump.chains, &dump.rules, &dump.sets, &dump.elements].map(|list| by_table(list));
    let decode_table = |payload: &Bytes| {
        let header = Attributes::of_message(payload);
        let key = (family_of(payload)?, header.string(table::NAME)?);
        let flags = header.number(table::FLAGS).unwrap_or(0);
        if flags & table::IS_OWNED != 0 && key.1.starts_with(OWN_TABLE_PREFIX) {
            return None;
        }
        let [chains, rules, sets, elements] = [&chains, &rules, &sets, &elements]
            .map(|all| all.get(&key).map_or(&[][..], Vec::as_slice));
        let mut table = Table::new(Backend::Nftables, key.0, key.1.into());
        table.dormant = flags & table::IS_DORMANT != 0;
        table.owned = flags & table::IS_OWNED != 0;
        table.chains = chains
            .iter()
            .filter_map(|chain| decode_chain(table.family, *chain))
            .map(|(name, chain)| (name.into(), chain))
            .collect();
        add_rules(&mut table, rules, Sets::new(sets, elements), names);
        Some(table)
    };
    dump.tables.iter().filter_map(decode_table).collect()
}

fn by_table(payloads: &[Bytes]) -> HashMap<(Family, String), Vec<Attributes<'_>>> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    for payload in payloads {
        let message = Attributes::of_message(payload);
        // Every kind of object names its table in the same attribute.
        if let Some(key) = family_of(payload).zip(message.string(chain::TABLE)) {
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

fn add_rules(table: &mut Table, messages: &[Attributes], mut sets: Sets, names: Names) {
    let may_be_iptables = matches!(table.family, Family::Ip | Family::Ip6)
        && IPTABLES_TABLES.contains(&table.name.as_str());
    let mut decoded: BTreeMap<String, Vec<(Attributes, Decoded)>> = BTreeMap::new();
    for message in messages {
        let rule =
            Machine::new(table.family, names, &mut sets).run(message.nested(rule::EXPRESSIONS));
        let chain = message.string(rule::CHAIN).unwrap_or_default();
        decoded.entry(chain).or_default().push((*message, rule));
    }
    table.sets = sets.into_used();

    let is_iptables = |name: &str, chain: &Chain| {
        may_be_iptables
            && looks_like_iptables(name, chain, decoded.get(name).map_or(&[], Vec::as_slice))
    };
    let has_extensions = decoded
        .values()
        .flatten()
        .any(|(_, rule)| rule.has_extensions);
    if table
        .chains
        .iter()
        .any(|(name, chain)| is_iptables(name, chain) && (has_extensions || chain.base.is_some()))
        || table
            .chains
            .iter()
            .all(|(name, chain)| is_iptables(name, chain))
            && may_be_iptables
    {
        table.backend = Backend::IptablesNft;
        for (name, chain) in &mut table.chains {
            chain.backend = (!is_iptables(name, chain)).then_some(Backend::Nftables);
        }
    }
    for (name, rules) in decoded {
        if let Some(chain) = table.chains.get_mut(name.as_str()) {
            let backend = chain.backend.unwrap_or(table.backend);
            chain.rules = rules
                .into_iter()
                .map(|(message, rule)| entry(backend, &name, message, rule))
                .collect();
        }
    }
}

/// iptables-nft names a base chain after its hook, gives each rule a counter, and uses no sets.
fn looks_like_iptables(name: &str, chain: &Chain, rules: &[(Attributes, Decoded)]) -> bool {
    let is_built_in = |base: &Base| {
        name == base.hook.to_string().to_uppercase()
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
            .map(|piece| piece.nft.clone())
            .filter(|words| !words.is_empty());
        let quoted = comment
            .iter()
            .map(|comment| format!("comment \"{comment}\""));
        words.chain(quoted).collect::<Vec<_>>().join(" ")
    } else {
        xtables::rule_text(chain, &rule.pieces, comment.as_deref())
    };
    Entry {
        handle: message.long(rule::HANDLE),
        text: text.into(),
        comment: joined_comments(&rule.pieces, comment.as_deref()),
        purpose: None,
        packets: rule.packets,
        steps: rule
            .pieces
            .into_iter()
            .flat_map(|piece| piece.steps)
            .collect(),
    }
}
