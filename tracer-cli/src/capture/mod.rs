//! What a run saw, as a sequence of records. A live run and a replay analyse the same sequence.

mod event;
mod file;
mod headers;
mod probe;
mod record;
mod rotation;

pub use event::{Event, Loss, LossKind, Point, RuleStep, Tracking};
pub use file::{Reader, Writer, create_private};
pub use headers::{Content, DnsSummary, Headers, IcmpError, response_code_name};
pub use probe::{Answer, Probe, ProbeId, Query, Response, Role};
pub use record::{Missed, Question, Record, RuleTrace, Scope, Subject, Target, Visibility};
pub use rotation::Rotation;
