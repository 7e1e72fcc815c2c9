//! One line on a terminal that is rewritten in place, and erased at the end.

use std::io::{IsTerminal, Write, stderr};

use tracer_report::printable;

const ERASE_LINE: &str = "\r\x1b[K";
/// A line that wraps cannot be erased.
const MAX_WIDTH: usize = 79;

/// Whether stderr can be rewritten in place.
pub fn is_a_live_terminal() -> bool {
    stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

pub struct StatusLine {
    pub is_live: bool,
    shown: String,
}

impl StatusLine {
    pub fn new() -> Self {
        Self {
            is_live: is_a_live_terminal(),
            shown: String::new(),
        }
    }

    pub fn show(&mut self, line: &str) {
        let line: String = printable(line).chars().take(MAX_WIDTH).collect();
        if self.is_live && line != self.shown {
            let _ = write!(stderr(), "{ERASE_LINE}{line}");
            self.shown = line;
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if !self.shown.is_empty() {
            let _ = write!(stderr(), "{ERASE_LINE}");
        }
    }
}
