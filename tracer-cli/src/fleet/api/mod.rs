//! What the client reads from the API server, and how it reaches the agents through it.

mod agents;
mod clock;
mod cluster;
mod destination;
mod directory;
mod exec;
mod inventory;
mod named_service;
mod nodes;
mod pods;
mod policies;
pub(super) mod proxy;
mod readiness;
mod resident;
mod rollout;
mod selection;
mod services;
mod vacancy;
mod workloads;

pub use agents::Agents;
pub use cluster::{Access, Cluster};
pub use destination::Destination;
pub use directory::Directory;
pub use exec::Exec;
pub use inventory::Kind;
pub use nodes::ClusterNode;
pub use policies::{Flow, Policies};
pub use rollout::Rollout;
pub use selection::Selection;
