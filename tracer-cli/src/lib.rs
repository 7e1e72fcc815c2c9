//! nettrace follows a pod's packets through a Kubernetes node and says why they were lost.
//!
//! Data goes one way: `kernel`, `node` and `probe` feed `capture`; `analysis` takes its records
//! through `journey` and `diagnose` to a `report`. See `docs/architecture.md`.

mod analysis;
mod capture;
mod cli;
mod diagnose;
mod fleet;
mod journey;
mod kernel;
mod live;
mod net;
mod netfilter;
mod netlink;
mod node;
mod probe;
mod report;

pub use cli::run;
