//! What a watch shows while it runs: each failure as it is first met, and on a terminal a table.

use std::io::{Write, stderr};

use terminal_size::{Height, Width, terminal_size_of};
use tracer_diagnose::finding::Finding;
use tracer_diagnose::report::DestinationReport;
use tracer_model::text::Redact;
use tracer_report::live_table;
use tracer_report::redact::Redactor;

use super::output::Output;
use crate::fleet::Announcement;
use crate::status_line::is_a_live_terminal;

const ERASE_BELOW: &str = "\r\x1b[J";
/// A line that wrapped would throw the count of lines off.
const WRAPPING: [&str; 2] = ["\x1b[?7l", "\x1b[?7h"];
const MAX_ROWS: usize = 20;
/// For the heading, the last line, and a few of the failures above.
const OTHER_LINES: usize = 8;

/// The cursor rests above the table, so whatever else is written lands where it should.
pub struct Board<'a> {
    output: &'a Output,
    is_drawn: bool,
}

impl<'a> Board<'a> {
    pub fn new(output: &'a Output) -> Self {
        Self {
            output,
            is_drawn: false,
        }
    }

    /// Returns whether anyone is still reading.
    pub fn finding(&mut self, finding: &Finding) -> bool {
        let redacted = self
            .output
            .redact
            .then(|| Redactor::shared().finding(finding));
        self.announce(&Announcement::of(redacted.as_ref().unwrap_or(finding)))
    }

    pub fn announce(&mut self, announcement: &Announcement) -> bool {
        self.erase();
        self.output.announce(announcement).is_ok()
    }

    pub fn show(&mut self, mut rows: Vec<DestinationReport>) {
        if rows.is_empty() || !is_a_live_terminal() {
            return;
        }
        let (Width(width), Height(height)) =
            terminal_size_of(stderr()).unwrap_or((Width(80), Height(24)));
        let room = usize::from(height)
            .saturating_sub(OTHER_LINES)
            .clamp(1, MAX_ROWS);
        if self.output.redact {
            rows.iter_mut()
                .take(room)
                .for_each(|row| *row = row.redacted(&mut *Redactor::shared()));
        }
        let mut table = live_table(&rows, room, width.into());
        if anstream::AutoStream::choice(&stderr()) == anstream::ColorChoice::Never {
            table = anstream::adapter::strip_str(&table).to_string();
        }
        let ([off, on], up) = (WRAPPING, table.lines().count() + 1);
        self.is_drawn = true;
        let _ = stderr().write_all(format!("{ERASE_BELOW}{off}\n{table}{on}\x1b[{up}A").as_bytes());
    }

    fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            let _ = write!(stderr(), "{ERASE_BELOW}");
        }
    }
}

impl Drop for Board<'_> {
    fn drop(&mut self) {
        self.erase();
    }
}
