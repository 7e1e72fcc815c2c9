//! Exchanges and a snapshot become findings. All pure.
//!
//! [`Case`] explains one exchange. [`conclude`] weighs a run's probes against each other and looks
//! behind what they found. [`examine`] reads a node with no packets at all, and [`explain_across`]
//! what several nodes saw of one exchange.

mod across;
mod case;
mod cause;
mod causes;
mod decision;
mod doctor;
mod finding;
mod findings;
mod notes;
mod set_aside;
mod shell;
mod verdict;

pub use across::{
    Atlas, Station, Stop, Watch, duplicates, explain as explain_across, explain_duplicate,
};
pub use case::Case;
pub use cause::Cause;
pub use causes::kubelet::resolv_conf_missing_on;
pub use causes::stale::{flows_in_doubt, has_stuck_flows};
pub use decision::rule_of;
pub use doctor::examine;
pub use finding::{Confidence, Finding};
pub use findings::Findings;
pub use notes::{needs_every_service, node_notes};
pub use set_aside::Isolation;
pub use verdict::conclude;
