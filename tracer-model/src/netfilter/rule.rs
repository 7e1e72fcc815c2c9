//! A rule as reports show it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::net::{Family, display_as_serialized};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Nftables,
    IptablesNft,
    IptablesLegacy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub backend: Backend,
    pub family: Family,
    pub table: String,
    pub chain: String,
    /// `None` for a policy, and in legacy tables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handle: Option<u64>,
    /// Counted from 1 in its chain; `None` for a policy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub position: Option<usize>,
    /// As `nft` or `iptables-save` prints it, without counter values.
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub comment: Option<String>,
    /// Its fixed verdict; address translation accepts. A walk also fills in a verdict map's choice.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdict: Option<Verdict>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub packets: Option<u64>,
    /// It singles out conntrack state INVALID, so no new or established packet is stopped by it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub matches_invalid: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChainInfo<'a> {
    pub backend: Backend,
    pub family: Family,
    pub table: &'a str,
    pub name: &'a str,
    pub rules: usize,
}
