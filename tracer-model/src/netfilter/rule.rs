//! A rule as reports show it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::policy::Purpose;
use crate::net::{Family, display_as_serialized};
use crate::text::{ChainName, Comment, Redact, RuleText, TableName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Redact)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Nftables,
    IptablesNft,
    IptablesLegacy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Redact)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Accept,
    Drop,
    Reject,
    Queue,
    Jump,
    Goto,
    Return,
    Continue,
    Stolen,
}

display_as_serialized!(Backend, Verdict);

/// A rule, or a base chain's policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub backend: Backend,
    pub family: Family,
    pub table: TableName,
    pub chain: ChainName,
    /// `None` for a policy, and in legacy tables.
    pub handle: Option<u64>,
    /// Counted from 1 in its chain; `None` for a policy.
    pub position: Option<usize>,
    /// As `nft` or `iptables-save` prints it, without counter values.
    pub text: RuleText,
    pub comment: Option<Comment>,
    /// Its fixed verdict; address translation accepts. A walk also fills in a verdict map's choice.
    pub verdict: Option<Verdict>,
    pub packets: Option<u64>,
    pub purpose: Option<Purpose>,
    /// It singles out conntrack state INVALID, so no new or established packet is stopped by it.
    pub matches_invalid: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainInfo<'a> {
    pub backend: Backend,
    pub family: Family,
    pub table: &'a TableName,
    pub name: &'a ChainName,
    pub rules: usize,
}
