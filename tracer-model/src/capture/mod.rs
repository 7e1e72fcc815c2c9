//! Records in files. `docs/capture-format.md`.

mod destination;
mod format;
mod header;
mod input;
mod reader;
mod recording;
mod rotation;
#[cfg(test)]
mod tests;
mod writer;

pub use destination::{create_private, refuse_a_capture};
pub use format::decode;
pub use input::Input;
pub use reader::Reader;
pub use recording::{Recording, Run};
pub use rotation::{Rotation, older_file};
pub use writer::Writer;
