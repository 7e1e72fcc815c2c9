//! A run on a real node: chooses what to send or watch, and records all that follows.

mod allowance;
mod checkup;
mod controls;
mod deepening;
mod dns;
mod flight;
mod former_endpoints;
mod picking;
mod prober;
mod rounds;
mod rule_trace;
mod sampling;
mod service;
mod session;
mod size;
mod source;
mod spares;
mod target;
mod watch;

pub use allowance::Allowance;
pub use checkup::survey_for_doctor;
pub use dns::DnsCheck;
pub use rounds::Effort;
pub use service::ServiceCheck;
pub use session::{Limits, Session, Settings};
pub use source::Start;
pub use target::{Host, ServiceTarget};
pub use watch::watch;
