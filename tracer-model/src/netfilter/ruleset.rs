//! Every table of a namespace, and look-ups in them.

use std::collections::BTreeSet;

use super::ipset::Ipsets;
use super::policy::Policy;
use super::rule::{Backend, ChainInfo, Rule};
use super::table::{Entry, Step, Table};
use super::vicinity::NearbyRule;
use super::walk::{PacketFacts, Trail, Walk};
use super::{vicinity, walk};
use crate::net::{Family, Hook};
use crate::text::Redact;

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct Ruleset {
    pub tables: Vec<Table>,
    /// Only those that rules name, and that could be read.
    pub ipsets: Ipsets,
}

impl Ruleset {
    pub fn rule(&self, family: Family, table: &str, handle: u64) -> Option<Rule> {
        self.table(family, table, false)?.rule_with_handle(handle)
    }

    /// Where both iptables backends have the chain, this is the one in nf_tables.
    pub fn policy(&self, family: Family, table: &str, base_chain: &str) -> Option<Rule> {
        self.tables_named(family, table)
            .find_map(|table| table.policy(base_chain))
    }

    pub fn hook_of(&self, family: Family, table: &str, base_chain: &str) -> Option<Hook> {
        self.tables_named(family, table)
            .find_map(|table| Some(table.chains.get(base_chain)?.base.as_ref()?.hook))
    }

    /// The counter, in this reading, of a rule from another.
    pub fn counter_of(&self, rule: &Rule) -> Option<u64> {
        let table = self.table_of(rule)?;
        let same = match (rule.handle, rule.position) {
            (Some(handle), _) => table.rule_with_handle(handle)?,
            (None, None) => table.policy(&rule.chain)?,
            (None, Some(position)) => {
                // A legacy rule has no identity, and moves when another is inserted.
                let rules = table.rules_of(&rule.chain).iter().enumerate();
                let alike: Vec<_> = rules.filter(|(_, entry)| entry.text == rule.text).collect();
                let found = alike
                    .iter()
                    .find(|(index, _)| alike.len() == 1 || index + 1 == position);
                return found?.1.packets;
            }
        };
        // A table that was made anew uses the same handles for other rules.
        same.packets
            .filter(|_| same.chain == rule.chain && same.text == rule.text)
    }

    pub fn chains(&self) -> impl Iterator<Item = ChainInfo<'_>> {
        self.tables.iter().flat_map(|table| {
            table.chains.iter().map(|(name, chain)| ChainInfo {
                backend: chain.backend.unwrap_or(table.backend),
                family: table.family,
                table: &table.name,
                name,
                rules: chain.rules.len(),
            })
        })
    }

    pub fn has_nft_chains(&self) -> bool {
        let mut tables = self
            .tables
            .iter()
            .filter(|table| table.backend != Backend::IptablesLegacy);
        tables.any(|table| table.base_chains().next().is_some())
    }

    /// A rule that diverts packets to a local proxy.
    pub fn redirects(&self) -> Option<Rule> {
        let diverts = |step: &Step| matches!(step, Step::Redirect | Step::Tproxy);
        self.tables
            .iter()
            .filter(|table| !table.dormant)
            .find_map(|table| {
                table.chains.iter().find_map(|(name, chain)| {
                    let index = chain
                        .rules
                        .iter()
                        .position(|entry| entry.steps.iter().any(diverts))?;
                    table.rule_at(name, index)
                })
            })
    }

    /// Whether some such rule takes every port, as a mesh's does. One for a single port may only
    /// be mapping it to the application's own.
    pub fn redirects_every_port(&self) -> bool {
        let diverts = |step: &Step| matches!(step, Step::Redirect | Step::Tproxy);
        self.entries()
            .any(|entry| entry.steps.iter().any(diverts) && !entry.text.contains("dport"))
    }

    /// The numbers that rules compare with, after any of these words in their text.
    pub fn numbers_after(&self, keywords: &[&str]) -> BTreeSet<u32> {
        let number = |word: &str| {
            let word = word.split('/').next()?;
            match word.strip_prefix("0x") {
                Some(hex) => u32::from_str_radix(hex, 16).ok(),
                None => word.parse().ok(),
            }
        };
        let in_rule = |entry: &Entry| {
            let words: Vec<_> = entry.text.split(' ').collect();
            let starts = (0..words.len()).filter(|at| keywords.contains(&words[*at]));
            let operands = starts.filter_map(|at| match words[at + 1..] {
                ["&" | "and", _, "==" | "!=", word, ..] | ["==" | "!=", word, ..] | [word, ..] => {
                    number(word)
                }
                [] => None,
            });
            operands.collect::<Vec<_>>()
        };
        self.entries().flat_map(in_rule).collect()
    }

    /// Whether a rule treats a packet by the cgroup of its socket.
    pub fn tells_cgroups_apart(&self) -> bool {
        self.entries().any(|entry| entry.text.contains("cgroup"))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let tables = self.tables.iter().filter(|table| !table.dormant);
        let chains = tables.flat_map(|table| table.chains.values());
        chains.flat_map(|chain| &chain.rules)
    }

    /// The one whose own chain the rule is in.
    pub fn policy_of(&self, rule: &Rule) -> Option<&Policy> {
        self.table_of(rule)?
            .chains
            .get(&rule.chain)?
            .policy
            .as_ref()
    }

    pub fn is_held_by_a_program(&self, rule: &Rule) -> bool {
        self.table_of(rule).is_some_and(|table| table.owned)
    }

    /// The rules under the same base chains as `rule`, but for those in the chains passed over.
    pub fn around(&self, rule: &Rule, is_passed_over: impl Fn(&str) -> bool) -> Vec<NearbyRule> {
        self.table_of(rule).map_or_else(Vec::new, |table| {
            vicinity::around(table, rule, is_passed_over)
        })
    }

    /// Works out what the chains on `hook` do to a packet that enters it like this.
    pub fn walk(&self, hook: Hook, packet: &PacketFacts) -> Walk {
        walk::walk((&self.tables, &self.ipsets), hook, packet)
    }

    /// Only the table of `rule`, as if that rule did nothing.
    pub fn without(&self, rule: &Rule) -> Self {
        let mut tables = Vec::from_iter(self.table_of(rule).cloned());
        let chains = tables
            .iter_mut()
            .filter_map(|table| table.chains.get_mut(&rule.chain));
        for entry in chains.filter_map(|chain| chain.rules.get_mut(rule.position? - 1)) {
            entry.steps.clear();
        }
        Self {
            tables,
            ipsets: Ipsets::new(),
        }
    }

    /// How a packet that met `rule` came to it, from `first_chain` on.
    pub fn retrace(
        &self,
        first_chain: Option<&str>,
        rule: &Rule,
        hook: Hook,
        packet: &PacketFacts,
    ) -> Trail {
        self.table_of(rule).map_or_else(Trail::default, |table| {
            walk::retrace((table, &self.ipsets), first_chain, rule, hook, packet)
        })
    }

    fn table_of(&self, rule: &Rule) -> Option<&Table> {
        let is_legacy = rule.backend == Backend::IptablesLegacy;
        self.table(rule.family, &rule.table, is_legacy)
    }

    fn table(&self, family: Family, name: &str, legacy: bool) -> Option<&Table> {
        self.tables.iter().find(|table| {
            table.family == family
                && table.name == name
                && (table.backend == Backend::IptablesLegacy) == legacy
        })
    }

    fn tables_named(&self, family: Family, name: &str) -> impl Iterator<Item = &Table> {
        [false, true]
            .into_iter()
            .filter_map(move |legacy| self.table(family, name, legacy))
    }
}
