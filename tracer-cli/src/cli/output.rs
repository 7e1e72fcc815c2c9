//! Writes results as text or JSON, and turns them into an exit status.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;

use crate::diagnose::Finding;
use crate::live::Session;
use crate::report::{Report, SCHEMA, Status, finding_line, printable, render};

#[derive(clap::Args)]
pub struct Output {
    /// Print JSON Lines, the last line being the report
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
    /// Show every hop of every exchange; twice, also debug the probes
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Output")]
    pub verbose: u8,
}

impl Output {
    pub fn report(&self, report: &Report) -> Result<ExitCode> {
        print(&if self.json {
            serde_json::to_string(report)? + "\n"
        } else {
            render(report, self.verbose > 0)
        })?;
        Ok(ExitCode::from(match report.status {
            Status::Healthy => 0,
            Status::Broken => 1,
            Status::Inconclusive => 3,
        }))
    }

    /// Prints the report before the probes are detached, which can take a moment.
    pub fn conclude(&self, mut session: Session) -> Result<ExitCode> {
        let (report, write_error) = session.finish();
        let status = self.report(&report)?;
        write_error.map_or(Ok(status), Err)
    }

    /// Returns whether anyone is still reading.
    pub fn finding(&self, finding: &Finding) -> bool {
        let line = if self.json {
            format!("{}\n", json!({ "finding": finding }))
        } else {
            finding_line(finding)
        };
        write(&line).is_ok()
    }

    pub fn dry_run(&self, probes: &[String]) -> Result<ExitCode> {
        let lines: String = probes
            .iter()
            .map(|probe| format!("  {}\n", printable(probe)))
            .collect();
        print(&match self.json {
            true => format!(
                "{}\n",
                json!({ "schema": SCHEMA, "dry_run": true, "probes": probes })
            ),
            false => format!(
                "Nothing was sent. A healthy run would send:\n{lines}A failure stops it early, after a few control probes.\n"
            ),
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The stream drops colour unless it is a terminal and NO_COLOR is unset.
fn write(text: &str) -> io::Result<()> {
    let mut stdout = anstream::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

pub fn print(text: &str) -> Result<()> {
    match write(text) {
        // `| head` has all that it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}

pub fn say_on_stderr(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

pub fn fail(error: &anyhow::Error) -> ExitCode {
    say_on_stderr(&format!("nettrace: {error:#}"));
    ExitCode::from(2)
}
