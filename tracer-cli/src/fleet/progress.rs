//! Says on stderr what the client is waiting for.

use std::cell::RefCell;
use std::io::{Write, stderr};

use tracer_model::text::count;
use tracer_report::printable;

use crate::status_line::StatusLine;

pub fn say(line: &str) {
    let _ = writeln!(stderr(), "{}", printable(line));
}

/// A count that a terminal shows in place, and a log as a single line.
pub struct Progress {
    activity: &'static str,
    line: RefCell<StatusLine>,
}

impl Progress {
    pub fn start(activity: &'static str, nodes: usize) -> Self {
        let line = StatusLine::new();
        if !line.is_live && nodes > 0 {
            say(&format!("{activity} {}", count(nodes, "node")));
        }
        let progress = Self {
            activity,
            line: line.into(),
        };
        progress.show(0, nodes);
        progress
    }

    pub fn show(&self, done: usize, nodes: usize) {
        let (activity, nodes) = (self.activity, count(nodes, "node"));
        (self.line.borrow_mut()).show(&format!("{activity} {nodes}: {done} done"));
    }
}
