//! Tables, chains and rules of all three backends.
//!
//! A rule is kept twice: as text for people, and as the steps that bear on a packet's fate.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::OnceLock;

use super::condition::{Condition, Field, Pattern};
use super::policy::{Policy, Purpose};
use super::rule::{Backend, Rule, Verdict};
use crate::net::{Family, Hook};
use crate::text::{ChainName, Comment, Redact, RuleText, SetName, StandIns, TableName};

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct Table {
    pub backend: Backend,
    pub family: Family,
    pub name: TableName,
    /// Its chains are off their hooks.
    pub dormant: bool,
    /// A running program holds it, and nobody else may change it.
    pub owned: bool,
    pub chains: BTreeMap<ChainName, Chain>,
    /// Only the sets that steps name.
    pub sets: BTreeMap<SetName, Vec<Element>>,
    #[redact(HandleIndex::emptied)]
    pub(crate) handles: HandleIndex,
}

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct Chain {
    pub base: Option<Base>,
    /// Set where it differs from the table's: `nft` can add chains to the tables of iptables-nft.
    pub backend: Option<Backend>,
    pub rules: Vec<Entry>,
    /// The one that an engine wrote it for.
    pub policy: Option<Policy>,
}

/// Where a base chain is attached.
#[derive(Clone, Debug, PartialEq, Redact)]
pub struct Base {
    pub hook: Hook,
    pub priority: i32,
    pub policy: Verdict,
    pub nat: bool,
    /// For ingress and egress.
    pub devices: Vec<Pattern>,
    /// How many packets met the policy.
    pub packets: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct Entry {
    pub handle: Option<u64>,
    pub text: RuleText,
    /// Several are joined by "; ".
    pub comment: Option<Comment>,
    pub packets: Option<u64>,
    pub steps: Vec<Step>,
    pub purpose: Option<Purpose>,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Step {
    /// The rule ends here unless this holds.
    If(Condition),
    /// `mark = (mark & keep) ^ flip`
    SetMark {
        keep: u32,
        flip: u32,
    },
    /// Gives the field a value that the rule does not tell.
    Overwrite(Field),
    Untrack,
    /// Hands the packet to a local socket, and goes on.
    Tproxy,
    Accept,
    Drop,
    Reject,
    Queue,
    Return,
    Continue,
    Jump(ChainName),
    Goto(ChainName),
    /// To one of these, or to anywhere if there are none. Port 0 leaves the port as it is.
    Dnat(Vec<SocketAddr>),
    Snat,
    Redirect,
    /// Takes the verdict that the table's set of this name has for the fields.
    VerdictMap(Vec<Field>, SetName),
    /// Takes one of these verdicts, by chance or in turn.
    OneOf(Vec<Step>),
    /// Might do anything.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct Element {
    /// A pattern for each field; none for the catch-all element.
    pub key: Vec<Pattern>,
    pub verdict: Option<Step>,
    pub comment: Option<Comment>,
}

impl Step {
    pub fn verdict(&self) -> Option<Verdict> {
        Some(match self {
            Self::Accept | Self::Dnat(_) | Self::Snat | Self::Redirect => Verdict::Accept,
            Self::Drop => Verdict::Drop,
            Self::Reject => Verdict::Reject,
            Self::Queue => Verdict::Queue,
            Self::Return => Verdict::Return,
            Self::Continue => Verdict::Continue,
            Self::Jump(_) => Verdict::Jump,
            Self::Goto(_) => Verdict::Goto,
            _ => return None,
        })
    }

    pub fn target_chain(&self) -> Option<&str> {
        match self {
            Self::Jump(chain) | Self::Goto(chain) => Some(chain),
            _ => None,
        }
    }
}

impl Entry {
    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.steps.iter().filter_map(|step| match step {
            Step::If(condition) => Some(condition),
            _ => None,
        })
    }
}

impl Table {
    pub fn new(backend: Backend, family: Family, name: TableName) -> Self {
        Self {
            backend,
            family,
            name,
            dormant: false,
            owned: false,
            chains: BTreeMap::new(),
            sets: BTreeMap::new(),
            handles: HandleIndex::default(),
        }
    }

    pub fn rules_of(&self, chain: &str) -> &[Entry] {
        self.chains.get(chain).map_or(&[], |chain| &chain.rules)
    }

    pub fn elements_of(&self, set: &str) -> &[Element] {
        self.sets.get(set).map_or(&[], Vec::as_slice)
    }

    pub fn base_chains(&self) -> impl Iterator<Item = (&str, &Base)> {
        let chains = self.chains.iter().filter(|_| !self.dormant);
        chains.filter_map(|(name, chain)| Some((name.as_str(), chain.base.as_ref()?)))
    }

    pub fn rule_with_handle(&self, handle: u64) -> Option<Rule> {
        let handles = self.handles.0.get_or_init(|| {
            let places = self.chains.iter().flat_map(|(name, chain)| {
                let rules = chain.rules.iter().enumerate();
                rules.filter_map(|(index, entry)| Some((entry.handle?, (name.clone(), index))))
            });
            places.collect()
        });
        let (chain, index) = handles.get(&handle)?;
        self.rule_at(chain, *index)
    }

    pub fn rule_at(&self, chain_name: &str, index: usize) -> Option<Rule> {
        let chain = self.chains.get(chain_name)?;
        let entry = chain.rules.get(index)?;
        Some(Rule {
            backend: chain.backend.unwrap_or(self.backend),
            family: self.family,
            table: self.name.clone(),
            chain: chain_name.into(),
            handle: entry.handle,
            position: Some(index + 1),
            text: entry.text.clone(),
            comment: entry.comment.clone(),
            verdict: entry.steps.iter().find_map(Step::verdict),
            packets: entry.packets,
            purpose: entry.purpose,
            matches_invalid: entry
                .steps
                .iter()
                .any(|step| self.singles_out_invalid(step)),
        })
    }

    pub fn policy(&self, chain_name: &str) -> Option<Rule> {
        let chain = self.chains.get(chain_name)?;
        let base = chain.base.as_ref()?;
        let backend = chain.backend.unwrap_or(self.backend);
        let text = match backend {
            Backend::Nftables => format!("policy {}", base.policy),
            _ => format!("-P {chain_name} {}", base.policy.to_string().to_uppercase()),
        };
        Some(Rule {
            backend,
            family: self.family,
            table: self.name.clone(),
            chain: chain_name.into(),
            handle: None,
            position: None,
            text: text.into(),
            comment: None,
            verdict: Some(base.policy),
            packets: base.packets,
            purpose: None,
            matches_invalid: false,
        })
    }

    fn singles_out_invalid(&self, step: &Step) -> bool {
        let states: Vec<&Pattern> = match step {
            Step::If(Condition::Is(Field::State, states)) => states.iter().collect(),
            Step::VerdictMap(fields, set) if fields == &[Field::State] => {
                let elements = self.elements_of(set).iter();
                let dropped = elements.filter(|element| element.verdict == Some(Step::Drop));
                dropped
                    .map(|element| element.key.first().unwrap_or(&Pattern::Unknown))
                    .collect()
            }
            _ => return false,
        };
        states.iter().any(|state| state.is_keyword("invalid"))
            && states
                .iter()
                .all(|state| state.is_keyword("invalid") || state.is_keyword("untracked"))
    }
}

/// From a handle to its chain and index. Built on first use, so it is no part of a table's value.
#[derive(Clone, Debug, Default)]
pub(crate) struct HandleIndex(OnceLock<HashMap<u64, (ChainName, usize)>>);

impl HandleIndex {
    fn emptied(&self, _: &mut dyn StandIns) -> Self {
        Self::default()
    }
}

impl PartialEq for HandleIndex {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
