//! States a node and what its packets did, and gives back the verdict, with no root or recording.
//!
//! ```ignore
//! let mut node = TestNode::a();
//! node.connect(CLIENT, WEB_SERVICE).translated_to(WEB).delivered().dropped("NO_SOCKET");
//! node.verdict().assert_cause(&no_listener::CAUSE, Proven);
//! ```
//!
//! It writes the records that a run would, and the real analysis judges them. The node is read
//! before the first request and after the last, so a change made in between is one during the run.
//! Packets follow the node's routes, but no rule acts on them: the test says what happened.

mod application;
mod cilium;
mod cluster;
mod fleet;
mod node;
mod request;
mod routes;
mod rules;
mod run;
mod travel;
mod verdict;

pub use application::*;
pub use cluster::*;
pub use fleet::{absent, client_capture};
pub use node::{TestNode, resolv_conf};
pub use request::{Request, SERVFAIL};
pub use rules::{Match, Proxy};
pub use tracer_model::net::{Direction, Hook};
pub use tracer_model::netfilter::Step;
pub use tracer_model::record::{IcmpError, Point, Role};
pub use verdict::Verdict;

pub use crate::causes::*;
pub use crate::finding::Confidence::{Likely, Possible, Proven};
pub use crate::finding::Subject;
pub use crate::report::Status;
