//! What a run saw, as a sequence of records. A live run and a replay analyse the same sequence.

mod dns;
mod event;
mod file;
mod headers;
mod probe;
mod record;
mod rotation;

pub use dns::{DnsSummary, response_code_name};
pub use event::{Event, Loss, LossKind, Point, RuleStep, Tracking};
pub use file::{Reader, Writer, create_private};
pub use headers::{Content, Headers, IcmpError};
pub use probe::{Answer, Probe, ProbeId, Query, Response, Role};
pub use record::{Missed, Question, Record, RuleTrace, Scope, Subject, Target, Visibility};
pub use rotation::Rotation;
