//! Events become packets, packets become exchanges, and each exchange has a fate. All pure.

mod assembler;
mod exchange;
mod fate;
mod packet;

pub use assembler::Assembler;
pub use exchange::Exchange;
pub use fate::{Fate, Outcome};
pub use packet::Packet;
