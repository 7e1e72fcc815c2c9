//! A report as text, Markdown, HTML, JSON and pcapng, and with stand-ins for its names.

#[cfg(test)]
mod fixture;
mod html;
mod json;
mod manual;
mod markdown;
mod page;
mod pcapng;
pub mod redact;
#[cfg(test)]
mod tests;
mod text;
mod view;

pub use html::html;
pub use json::{json_line, json_schema};
pub use manual::{manual, manual_entry};
pub use markdown::markdown;
pub use page::printable;
pub use pcapng::pcapng;
pub use text::{announcement, live_table, render};
pub use view::one_line;
