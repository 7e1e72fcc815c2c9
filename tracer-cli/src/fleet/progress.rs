//! Says on stderr what the client is waiting for.

use std::io::{IsTerminal, Write, stderr};

use tracer_model::text::count;
use tracer_report::printable;

const ERASE_LINE: &str = "\r\x1b[K";

pub fn say(line: &str) {
    let _ = writeln!(stderr(), "{}", printable(line));
}

/// A count that a terminal shows in place, and a log as a single line.
pub struct Progress {
    activity: &'static str,
    is_live: bool,
}

impl Progress {
    pub fn start(activity: &'static str, nodes: usize) -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        let progress = Self {
            activity,
            is_live: stderr().is_terminal() && !is_dumb,
        };
        if !progress.is_live && nodes > 0 {
            say(&format!("{activity} {}", count(nodes, "node")));
        }
        progress.show(0, nodes);
        progress
    }

    pub fn show(&self, done: usize, nodes: usize) {
        if self.is_live {
            let (activity, nodes) = (self.activity, count(nodes, "node"));
            let _ = write!(stderr(), "{ERASE_LINE}{activity} {nodes}: {done} done");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_live {
            let _ = write!(stderr(), "{ERASE_LINE}");
        }
    }
}
