//! The parts that the cluster is built from.

pub mod cgroups;
pub mod control_plane;
pub mod image;
pub mod machine;
pub mod node;
pub mod tools;
pub mod wait;
pub mod workloads;
