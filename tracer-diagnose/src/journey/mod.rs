//! Events become packets, packets become exchanges, and each exchange has a fate. All pure.

mod assembler;
mod belonging;
mod calls;
mod copies;
mod exchange;
mod fate;
mod midstream;
mod onward;
mod packet;
mod parking;
mod routed_copies;
mod stream;
#[cfg(test)]
mod tests;
mod unseen_steps;
mod visit;

pub use assembler::Assembler;
pub use exchange::{Exchange, link_to_parents};
pub use fate::{Fate, Outcome};
pub use onward::tie_onward_connections;
pub use packet::Packet;
pub use stream::Stall;
pub use visit::{Crossing, RequestId, Visit};
