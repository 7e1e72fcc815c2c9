//! nettrace follows a pod's packets through a Kubernetes node and says why they were lost.
//!
//! Data goes one way: `kernel`, `node` and `probe` feed `capture`; `analysis` takes its records
//! through `journey` and `diagnose` to a `report`. See `docs/architecture.md`.

#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, unused_imports, reason = "only `kernel` uses some of it")
)]

mod analysis;
mod capture;
mod cli;
mod diagnose;
mod fleet;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod interrupt;
mod journey;
#[cfg_attr(not(target_os = "linux"), path = "platform/elsewhere/kernel.rs")]
mod kernel;
mod live;
mod net;
mod netfilter;
mod netlink;
mod node;
mod platform;
mod probe;
mod redact;
mod report;

pub use cli::run;
