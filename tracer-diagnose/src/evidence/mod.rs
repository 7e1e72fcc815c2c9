//! What the packets and the snapshots show, before any cause is named.

mod address_owners;
mod api;
mod case;
mod cilium;
pub(crate) mod controller;
mod decision;
mod denial;
mod dns;
pub(crate) mod entry_rules;
pub mod flows;
mod forwarding;
mod history;
mod look_up;
mod neighbours;
mod node_summary;
mod program_drop;
mod proxies;
pub mod replicas;
mod rule_owner;
mod transit;
mod way_out;

pub use address_owners::AddressOwners;
pub use api::{Api, Asked, FailedRequest};
pub use case::{Case, ProbeRun};
pub use decision::{Decision, rule_of};
pub use denial::Denial;
pub use forwarding::Passage;
pub use history::History;
pub use look_up::{LookUpCase, Run, SLOW};
pub use neighbours::{Deafness, Solicitation};
pub use node_summary::{NodeSummary, WatchProof, WatchSpan};
pub use rule_owner::Owner;
pub use transit::{Arrival, Transit};
