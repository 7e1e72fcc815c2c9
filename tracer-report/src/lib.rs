//! A report as text, Markdown, HTML, JSON and pcapng, and with stand-ins for its names.

mod grid;
mod html;
mod journey_text;
mod json;
mod markdown;
mod node_table;
mod nodes;
mod page;
mod pcapng;
pub mod redact;
mod text;

pub use html::html;
pub use json::{json_line, json_schema};
pub use markdown::markdown;
pub use page::printable;
pub use pcapng::pcapng;
pub use text::{finding_line, render};
