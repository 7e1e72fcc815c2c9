//! One line on a terminal that is rewritten in place, and erased at the end.

use std::io::{IsTerminal, Write, stderr};

use tracer_report::printable;

const ERASE_LINE: &str = "\r\x1b[K";
/// A line that wraps cannot be erased.
const MAX_WIDTH: usize = 79;

pub struct StatusLine {
    pub is_live: bool,
    shown: String,
}

impl StatusLine {
    pub fn new() -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self {
            is_live: stderr().is_terminal() && !is_dumb,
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
