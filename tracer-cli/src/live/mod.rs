//! A run on a real node: chooses what to send or watch, and records all that follows.

mod budget;
pub mod checking;
mod controls;
mod deep_tracing;
mod dns;
mod dns_clients;
mod former_endpoints;
mod in_flight;
mod local_services;
mod look_up;
mod node_run;
mod picking;
mod prober;
mod proxies;
mod rare_loss;
mod resurvey;
mod rounds;
mod rule_trace;
mod sampling;
mod service;
mod session;
mod size;
mod source;
mod spares;
mod target;
mod upstream;
mod watch;

pub use node_run::NodeRun;
pub use session::{Limits, Session, Settings};
pub use source::focus_on;
pub use target::{Host, ServiceTarget};
pub use watch::{News, until, watch, what_is_followed};
