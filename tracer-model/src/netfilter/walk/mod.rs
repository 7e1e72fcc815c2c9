//! Works out what a hook's chains do to a packet, without the kernel's help.
//!
//! Some of what rules test is not in a capture: rates, chance, a connection's mark. So the walk follows every
//! course that the packet could take, and calls a rule certain only if all of them meet it. It
//! trusts the facts that it is given, sees only the rules as they were when read, and knows
//! nothing of hooks that are not chains, such as IPVS or the translation of later packets.

mod course;
mod facts;
mod ipsets;
mod judge;
mod order;
mod trail;
mod walker;

pub use facts::{ConntrackState, PacketFacts};
pub use trail::{SetLookUp, Trail, retrace};
pub use walker::walk;

use super::rule::Rule;
use super::table::Step;
use crate::text::ChainName;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Walk {
    /// The jumps and verdict rules that certainly matched, in order.
    pub matched: Vec<Rule>,
    /// Every drop, reject, queue and drop policy that the packet may reach, in order.
    pub stops: Vec<Stop>,
    /// Every step that may set its mark or give it another destination, with its rule.
    pub changes: Vec<(Rule, Step)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub rule: Rule,
    /// The way to the rule, base chain first.
    pub chains: Vec<ChainName>,
    /// Nothing earlier could have let the packet out or stopped it, and this rule does match.
    pub certain: bool,
}
