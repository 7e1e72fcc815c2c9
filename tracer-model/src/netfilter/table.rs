//! Tables, chains and rules of all three backends. Part of the capture format: add, never rename.
//!
//! A rule is kept twice: as text for people, and as the steps that bear on a packet's fate.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::condition::{Condition, Field, Pattern};
use super::is_default;
use super::rule::{Backend, Rule, Verdict};
use crate::net::{Family, Hook};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub backend: Backend,
    pub family: Family,
    pub name: String,
    /// Its chains are off their hooks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dormant: bool,
    /// A running program holds it, and nobody else may change it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owned: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub chains: BTreeMap<String, Chain>,
    /// Only the sets that steps name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sets: BTreeMap<String, Vec<Element>>,
    #[serde(skip)]
    handles: HandleIndex,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    #[serde(default, skip_serializing_if = "is_default")]
    pub base: Option<Base>,
    /// Set where it differs from the table's: `nft` can add chains to the tables of iptables-nft.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backend: Option<Backend>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<Entry>,
}

/// Where a base chain is attached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub hook: Hook,
    pub priority: i32,
    pub policy: Verdict,
    #[serde(default, skip_serializing_if = "is_default")]
    pub nat: bool,
    /// For ingress and egress.
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: Vec<Pattern>,
    /// How many packets met the policy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub packets: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(default, skip_serializing_if = "is_default")]
    pub handle: Option<u64>,
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub comment: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub packets: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    Jump(String),
    Goto(String),
    /// To one of these, or to anywhere if there are none. Port 0 leaves the port as it is.
    Dnat(Vec<SocketAddr>),
    Snat,
    Redirect,
    /// Takes the verdict that the table's set of this name has for the fields.
    VerdictMap(Vec<Field>, String),
    /// Takes one of these verdicts, by chance or in turn.
    OneOf(Vec<Step>),
    /// Might do anything.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Element {
    /// A pattern for each field; none for the catch-all element.
    pub key: Vec<Pattern>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdict: Option<Step>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub comment: Option<String>,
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
    pub fn new(backend: Backend, family: Family, name: String) -> Self {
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
            text,
            comment: None,
            verdict: Some(base.policy),
            packets: base.packets,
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
        states.iter().any(|state| state.is_name("invalid"))
            && states
                .iter()
                .all(|state| state.is_name("invalid") || state.is_name("untracked"))
    }
}

/// From a handle to its chain and index. Built on first use, so it is no part of a table's value.
#[derive(Clone, Debug, Default)]
struct HandleIndex(OnceLock<HashMap<u64, (String, usize)>>);

impl PartialEq for HandleIndex {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
