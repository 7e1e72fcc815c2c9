//! Sentences and names that keep their types.
//!
//! A report mixes nettrace's own words with names that users chose, and `--redact` has to replace
//! every one of those and nothing else. So a name is never a bare `String`, and [`text!`] accepts
//! only literals, numbers, addresses and typed names. The compiler refuses anything else.

mod names;
mod phrase;
mod redact;
mod sentence;
mod template;
mod words;

pub use names::{
    ChainName, Comment, DnsName, FilePath, HostName, Id, InterfaceName, InterfacePrefix,
    KernelRelease, Kind, Label, LogLine, Mac, NamespaceName, PolicyName, ProgramName, Quote,
    RuleText, ServiceName, SetName, SysctlPath, TableName, Term,
};
pub use phrase::Phrase;
pub use redact::{Redact, StandIns, unchanged};
pub use sentence::Text;
pub use template::recognise;
pub use tracer_macros::{Redact, text};
pub use words::{count, hex, joined, list, nearest, sorted_set, span};
