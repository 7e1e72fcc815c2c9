//! What the client reads from the API server, and how it reaches the agents through it.

mod agents;
mod cluster;
mod destination;
mod endpoints;
mod exec;
mod inventory;
mod named_service;
mod nodes;
mod pods;
mod proxy;
mod readiness;
mod rollout;
mod selection;

pub use agents::Agents;
pub use cluster::{Access, Cluster};
pub use destination::Destination;
pub use exec::Exec;
pub use inventory::Kind;
pub use nodes::ClusterNode;
pub use rollout::Rollout;
pub use selection::Selection;
