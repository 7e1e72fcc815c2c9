//! What netfilter holds in the calling thread's network namespace: rules, Services, tracked flows.
//!
//! `nft` and `xtables` decode the kernel's bytes into the model's tables.
//! Nothing here runs another program or loads a module that changes packet handling.

mod conntrack;
mod engines;
mod features;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod ipset;
mod ipvs;
mod nft;
mod piece;
mod presence;
#[cfg(any(test, feature = "fuzzing"))]
pub mod recording;
mod ruleset;
#[cfg(test)]
mod tests;
mod trace;
mod verdict;
mod wire;
mod xtables;

pub use conntrack::read_conntrack;
pub use features::missing_features;
pub use ipvs::read_ipvs;
pub use nft::Memo;
pub use ruleset::read_rules;
pub use trace::{Selection, TraceSwitch, TraceTables};
pub use verdict::verdict_from_code;
