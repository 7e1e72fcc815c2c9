//! A snapshot of one node: its network namespace, its pods, and what Kubernetes left on it.
//!
//! It comes from netlink, `/proc` and kubelet's files, so it works when the cluster does not.

mod cluster;
mod files;
pub mod kubernetes;
mod link;
pub mod modules;
mod namespace;
mod netkit;
pub mod netns;
mod pods;
mod process;
mod programs;
mod proxy_needs;
mod route;
mod snapshot;
mod socket;
mod survey;
mod sysctl;
mod wiring;

pub use cluster::{DNS_NAMESPACES, DNS_SERVICES};
pub use link::{Link, TunnelKind};
pub use namespace::Namespace;
pub use netns::{Netns, NetnsId};
pub use process::Process;
pub use programs::Attachment;
pub use route::Route;
pub use snapshot::{BridgeNetfilter, Node};
pub use socket::Socket;
pub use survey::{Focus, Survey};
pub use wiring::MissingWiring;
