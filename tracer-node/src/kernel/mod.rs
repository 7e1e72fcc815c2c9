//! Loads the eBPF programs, tells them what to follow, and reads their events.

mod attach;
mod breadth;
mod btf;
mod counts;
mod decode;
mod drop_reasons;
mod filter;
mod functions;
mod layout;
mod object;
mod program_log;
mod refusal;
mod support;
mod symbols;
mod tracer;

#[cfg(feature = "fuzzing")]
pub use btf::Btf;

pub use support::{now_ns, require_root};
pub use tracer::{Depth, Tracer};
