//! One question put to the cluster, from the plan to the report.

mod campaign;
mod conclusion;
mod conversation;
mod history;
mod inquiry;
mod local_policy;
mod orders;
mod plan;
mod scratch;
mod spool;
#[cfg(test)]
mod tests;

pub use campaign::Limits;
pub use conversation::{Link, Transport, greet};
pub use inquiry::Inquiry;
pub use plan::{Mode, Plan, Probing, Question};
