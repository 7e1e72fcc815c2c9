//! The rules that share a base chain with a given one, and what each of them goes by.
//!
//! An accept ends its whole base chain, so these are the rules that one could overrule. They are
//! also those that the packet may have fallen through on its way to a drop.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::condition::{Condition, Field, Pattern};
use super::rule::Rule;
use super::table::{Entry, Step, Table};

pub struct NearbyRule {
    pub rule: Rule,
    /// It is the given rule, or a jump on the way to it.
    pub leads_there: bool,
    pub is_in_a_base_chain: bool,
    tests: Vec<(Field, Pattern)>,
    has_unknown_step: bool,
}

impl NearbyRule {
    /// The packet's mark or its connection's. Only the text tells the second from other unknowns.
    pub fn uses_a_mark(&self) -> bool {
        self.has_word(|word| ["mark", "connmark"].contains(&&*word.to_ascii_lowercase()))
    }

    /// An ipset, or a named set of anything but ports.
    pub fn uses_a_named_set(&self) -> bool {
        let is_of_ports = |(field, _): &(Field, Pattern)| {
            matches!(
                field,
                Field::Protocol | Field::SourcePort | Field::DestinationPort | Field::State
            )
        };
        let is_plain = !self.has_unknown_step && self.tests.iter().all(is_of_ports);
        self.has_word(|word| word == "--match-set" || (word.starts_with('@') && !is_plain))
    }

    pub fn is_opaque(&self) -> bool {
        self.has_unknown_step
    }

    /// It tests no address, protocol or port.
    pub fn takes_any_traffic(&self) -> bool {
        self.tests.iter().all(|(field, _)| {
            matches!(
                field,
                Field::State | Field::IpVersion | Field::Input | Field::Output
            )
        })
    }

    /// The addresses that it names one by one.
    pub fn hosts(&self) -> impl Iterator<Item = IpAddr> {
        self.tests.iter().filter_map(|(_, pattern)| match pattern {
            Pattern::Network(network) if network.prefix_len() == network.max_prefix_len() => {
                Some(network.addr())
            }
            _ => None,
        })
    }

    pub fn names_interface(&self, name: &str) -> bool {
        let mut tests = self.tests.iter();
        tests.any(|(field, pattern)| *field != Field::State && pattern.fits_name(name))
    }

    fn has_word(&self, is_it: impl Fn(&str) -> bool) -> bool {
        self.rule.text.split(' ').any(is_it)
    }

    fn add_step(&mut self, table: &Table, step: &Step) {
        match step {
            Step::If(condition) => self.add_condition(table, condition),
            Step::VerdictMap(fields, set) => self.add_set(table, fields, set),
            Step::Unknown => self.has_unknown_step = true,
            _ => {}
        }
    }

    fn add_condition(&mut self, table: &Table, condition: &Condition) {
        match condition {
            Condition::Is(Field::Unknown, _) | Condition::Unknown | Condition::InIpset(..) => {
                self.has_unknown_step = true
            }
            Condition::Is(field, patterns) => self
                .tests
                .extend(patterns.iter().map(|pattern| (*field, pattern.clone()))),
            Condition::InSet(fields, set) => self.add_set(table, fields, set),
            Condition::Any(several) => several
                .iter()
                .for_each(|one| self.add_condition(table, one)),
            Condition::Not(inner) => self.add_condition(table, inner),
            Condition::Translated | Condition::Bridged => {}
        }
    }

    fn add_set(&mut self, table: &Table, fields: &[Field], set: &str) {
        // An empty set still tells which fields it is keyed by.
        let keyed_by = fields.iter().map(|field| (*field, Pattern::Unknown));
        let members = (table.elements_of(set).iter())
            .flat_map(|element| fields.iter().copied().zip(element.key.iter().cloned()));
        self.tests.extend(keyed_by.chain(members));
    }
}

/// Chains for which `is_passed_over` holds are not entered.
pub fn around(
    table: &Table,
    rule: &Rule,
    is_passed_over: impl Fn(&str) -> bool,
) -> Vec<NearbyRule> {
    let reachable = |from| reachable_from(table, from, &is_passed_over);
    let bases = table.base_chains().map(|(name, _)| reachable(name));
    let chains: BTreeSet<_> = bases
        .filter(|chains| chains.contains(&*rule.chain))
        .flatten()
        .chain([&*rule.chain])
        .collect();
    let mut on_the_way = BTreeSet::from([&*rule.chain]);
    let jumps_into = |entry: &Entry, chains: &BTreeSet<&str>| {
        targets(table, entry).any(|target| chains.contains(target))
    };
    while let Some(caller) = chains.difference(&on_the_way).copied().find(|chain| {
        let mut entries = table.rules_of(chain).iter();
        entries.any(|entry| jumps_into(entry, &on_the_way))
    }) {
        on_the_way.insert(caller);
    }

    let entries = chains.iter().flat_map(|chain| {
        let entries = table.rules_of(chain).iter().enumerate();
        entries.map(move |(index, entry)| (*chain, index, entry))
    });
    let describe = |(chain, index, entry): (&str, usize, &Entry)| {
        let is_the_rule = rule.chain == chain && rule.position == Some(index + 1);
        let mut nearby = NearbyRule {
            rule: table.rule_at(chain, index)?,
            leads_there: is_the_rule || jumps_into(entry, &on_the_way),
            is_in_a_base_chain: table.chains.get(chain)?.base.is_some(),
            tests: Vec::new(),
            has_unknown_step: false,
        };
        entry
            .steps
            .iter()
            .for_each(|step| nearby.add_step(table, step));
        Some(nearby)
    };
    entries.filter_map(describe).collect()
}

fn reachable_from<'a>(
    table: &'a Table,
    start: &'a str,
    is_passed_over: &impl Fn(&str) -> bool,
) -> BTreeSet<&'a str> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(chain) = pending.pop() {
        if found.insert(chain) {
            let entries = table.rules_of(chain).iter();
            let next = entries.flat_map(|entry| targets(table, entry));
            pending.extend(next.filter(|target| !is_passed_over(target)));
        }
    }
    found
}

fn targets<'a>(table: &'a Table, entry: &'a Entry) -> impl Iterator<Item = &'a str> {
    let verdicts = entry.steps.iter().flat_map(|step| match step {
        Step::OneOf(verdicts) => verdicts.iter().collect(),
        Step::VerdictMap(_, set) => (table.elements_of(set).iter())
            .filter_map(|element| element.verdict.as_ref())
            .collect(),
        step => vec![step],
    });
    verdicts.filter_map(Step::target_chain)
}
