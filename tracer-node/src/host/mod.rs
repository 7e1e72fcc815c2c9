//! The machine's files, processes, namespaces and modules.

mod files;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod modules;
mod netns;
mod process;
mod workers;

pub use files::{Root, read_at_most};
pub use modules::is_present;
pub use netns::{Netns, on_a_thread};
pub use process::Process;
pub use workers::{map_in_parallel, workers_for};
