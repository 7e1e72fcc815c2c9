//! One question put to the cluster, from the plan to the captures that answer it.

mod absences;
mod audit;
mod captures;
mod conversation;
mod dispatcher;
mod orders;
mod plan;
mod probing;
mod scratch;
mod spool;
mod steps;
#[cfg(test)]
mod tests;

pub use audit::dry_run;
pub use conversation::greet;

pub use plan::{Plan, Request};
pub use steps::FleetRun;
#[cfg(feature = "fuzzing")]
pub use {conversation::Conversation, spool::Spool};
