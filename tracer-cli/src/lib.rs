//! nettrace follows a pod's packets through a Kubernetes node and says why they were lost.
//!
//! This crate has the commands, a run on one node, and the fleet. See `docs/architecture.md`.

mod cli;
mod fleet;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod interrupt;
mod live;
mod pod_name;
mod status_line;

pub use cli::run;
