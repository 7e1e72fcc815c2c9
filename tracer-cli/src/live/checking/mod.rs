//! A node's part in holding the cluster to the API: it reads its Services, sends a sweep of
//! untraced probes, and traces those that failed.

mod errand;
mod inspection;
mod retrace;
mod senders;
mod sweep;

pub use errand::{Errand, ErrandKind, Outcome};
pub use inspection::{Closed, Inspect, Inspection, ProgrammedPort, Serving};
pub use retrace::retrace;
pub use sweep::{Allowance, sweep};
