//! The same checks across a cluster. `docs/fleet.md` is the manual.
//!
//! Kubernetes is the engine: a DaemonSet places the `agent`, the API server's exec carries the
//! `protocol`, and RBAC decides who may ask. Agents only capture. The client (`run`) gathers their
//! captures and judges them as `nettrace replay` would.

mod absence;
pub mod agent;
mod api;
mod bulletin;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod install;
mod intent;
mod manifest;
mod progress;
mod protocol;
mod run;
mod transport;

pub use api::{Access, Cluster, Selection};
pub use bulletin::{Announcement, Bulletin};
pub use install::{Removal, uninstall};
pub use manifest::{Choices, DEFAULT_IMAGE, DEFAULT_METRICS_PORT, Installation, Placement};
pub use protocol::Tracing;
pub use run::{FleetRun, Plan, Request, dry_run};
