//! Loads the probes, tells them what to follow, and reads their events.

mod attach;
mod btf;
mod counts;
mod decode;
mod filter;
mod layout;
mod object;
mod support;
mod symbols;
mod tracer;

pub use support::{now_ns, require_root};
pub use tracer::{Depth, Tracer};
