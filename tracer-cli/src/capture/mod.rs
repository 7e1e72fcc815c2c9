//! What a run saw, as a sequence of records. A live run and a replay analyse the same sequence.

mod destination;
mod dns;
mod event;
mod header;
mod headers;
mod input;
mod probe;
mod reader;
mod record;
mod recording;
mod rotation;
#[cfg(test)]
mod tests;
mod writer;

pub use destination::{create_private, refuse_a_capture};
pub use dns::{DnsSummary, response_code_name};
pub use event::{Event, Loss, LossKind, Point, RuleStep, Tracking};
pub use headers::{Content, Headers, IcmpError};
pub use input::Input;
pub use probe::{Answer, Probe, ProbeId, Query, Response, Role};
pub use reader::Reader;
pub use record::{Missed, Question, Record, RuleTrace, Scope, Subject, Target, Visibility};
pub use recording::{Recording, Run};
pub use rotation::{Rotation, older_file};
pub use writer::Writer;
