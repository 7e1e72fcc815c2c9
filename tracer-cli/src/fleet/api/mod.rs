//! What the client reads from the API server, and how it reaches the agents through it.

mod agents;
mod cluster;
mod destination;
mod exec;
mod nodes;
mod readiness;
mod selection;

pub use agents::{Agents, Rollout};
pub use cluster::{Access, Cluster};
pub use destination::Destination;
pub use exec::Exec;
pub use nodes::ClusterNode;
pub use selection::Selection;
