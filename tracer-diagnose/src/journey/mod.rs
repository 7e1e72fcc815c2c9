//! Events become packets, packets become exchanges, and each exchange has a fate. All pure.

mod assembler;
mod copies;
mod exchange;
mod fate;
mod packet;
mod routed_copies;
#[cfg(test)]
mod tests;
mod visit;

pub use assembler::Assembler;
pub use exchange::{Exchange, link_to_parents};
pub use fate::{Fate, Outcome};
pub use packet::Packet;
pub use visit::{Crossing, RequestId, Visit};
