//! Rules as data: what they say, what they do to a packet, and the Services that they hold.

mod condition;
mod conntrack;
mod ipvs;
mod rule;
mod ruleset;
mod services;
mod table;
mod vicinity;
mod walk;

pub use condition::ADDRESS_TYPES;
pub use condition::Condition;
pub use condition::Field;
pub use condition::Pattern;
pub use condition::STATES;
pub use conntrack::{Conntrack, Pin};
pub use ipvs::Ipvs;
pub use ipvs::IpvsService;
pub use rule::{Backend, Rule, Verdict};
pub use ruleset::Ruleset;
pub use services::Interest;
pub use services::belongs_to_a_service;
pub use services::{API_SERVICE, NodePort, ProxyMode, Refusal, ServicePort, Services};
pub use table::Base;
pub use table::Chain;
pub use table::Element;
pub use table::Entry;
pub use table::Step;
pub use table::Table;
pub use vicinity::NearbyRule;
pub use walk::{ConntrackState, PacketFacts, Stop};

/// Keeps default values out of captures.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
