//! Rules as data: what they say, what they do to a packet, and the Services that they hold.

mod condition;
mod conntrack;
mod ipset;
mod ipvs;
mod policy;
mod rule;
mod ruleset;
mod services;
mod table;
mod vicinity;
mod walk;

pub use condition::{ADDRESS_TYPES, Condition, Field, Pattern, STATES};
pub use conntrack::{Conntrack, Pin};
pub use ipset::{Ipset, IpsetMember, Ipsets, KeyPart, PacketEnd};
pub use ipvs::{Ipvs, IpvsService};
pub use policy::{Policy, Purpose};
pub use rule::{Backend, Rule, Verdict};
pub use ruleset::Ruleset;
pub use services::{
    API_SERVICE, Digest, Interest, NodePort, ProxyMode, Refusal, ServicePort, Services,
    belongs_to_a_service,
};
pub(crate) use table::HandleIndex;
pub use table::{Base, Chain, Element, Entry, Step, Table};
pub use vicinity::NearbyRule;
pub use walk::{ConntrackState, PacketFacts, SetLookUp, Stop, Trail};
