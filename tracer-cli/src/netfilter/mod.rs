//! What netfilter holds in the calling thread's network namespace: rules, Services, tracked flows.
//!
//! `nft` and `xtables` decode the kernel's bytes into one `model`, which `walk` and `services`
//! interpret. Nothing here runs another program or loads a module that changes packet handling.

mod condition;
mod conntrack;
mod features;
mod ipvs;
mod model;
mod nft;
mod piece;
mod presence;
#[cfg(any(test, feature = "fuzzing"))]
pub mod recording;
mod rule;
mod ruleset;
mod services;
#[cfg(test)]
mod tests;
mod trace;
mod vicinity;
mod walk;
mod wire;
mod xtables;

pub use conntrack::{Conntrack, Pin};
pub use features::{MissingFeature, missing_features};
pub use ipvs::Ipvs;
pub use rule::{Backend, Rule, Verdict};
pub use ruleset::Ruleset;
pub use services::{API_SERVICE, Interest, NodePort, ProxyMode, Refusal, ServicePort, Services};
pub use trace::{Selection, TraceSwitch, TraceTables};
pub use vicinity::NearbyRule;
pub use walk::{ConntrackState, PacketFacts, Stop};

/// Keeps default values out of captures.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
