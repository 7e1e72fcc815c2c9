//! Events become packets, packets become exchanges, and each exchange has a fate. All pure.

mod assembler;
mod copies;
mod exchange;
mod fate;
mod leg;
mod packet;
mod routed_copies;

pub use assembler::Assembler;
pub use exchange::Exchange;
pub use fate::{Fate, Outcome};
pub use leg::{Crossing, Leg, Mark};
pub use packet::Packet;
