//! Says on stderr what the client is waiting for.

use std::cell::RefCell;
use std::io::{Write, stderr};

use tracer_model::text::count;
use tracer_report::printable;

use crate::status_line::StatusLine;

pub fn say(line: &str) {
    let _ = writeln!(stderr(), "{}", printable(line));
}

const BAR_WIDTH: usize = 24;

/// A bar that a terminal shows in place, and a log as a single line.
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

    pub fn is_live(&self) -> bool {
        self.line.borrow().is_live
    }

    pub fn show(&self, done: usize, nodes: usize) {
        let (activity, bar) = (self.activity, bar(done, nodes));
        let line = format!("{bar} {activity} {}: {done} done", count(nodes, "node"));
        self.line.borrow_mut().show(&line);
    }

    /// Failures are tried again, so more may be sent than were planned.
    pub fn show_probes(&self, sent: usize, planned: usize) {
        let line = match sent < planned {
            true => format!(
                "{} {sent} of {}",
                bar(sent, planned),
                count(planned, "probe")
            ),
            false => format!("{} waiting for the last answers", bar(sent, planned)),
        };
        self.line.borrow_mut().show(&line);
    }
}

fn bar(done: usize, total: usize) -> String {
    let filled = (done * BAR_WIDTH / total.max(1)).min(BAR_WIDTH);
    "█".repeat(filled) + &"░".repeat(BAR_WIDTH - filled)
}
