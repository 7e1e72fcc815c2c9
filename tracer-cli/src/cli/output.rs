//! Writes results in the forms that were asked for, and turns them into an exit status.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use tracer_diagnose::report::{Report, SCHEMA, Status};
use tracer_model::capture::create_private;
use tracer_report::redact::Redactor;
use tracer_report::{announcement, html, json_line, markdown, pcapng, printable, render};

use super::replay::check_redacted;
use crate::fleet::Announcement;
use crate::live::Session;

#[derive(clap::Args)]
pub struct Output {
    /// Print JSON Lines, the last line being the report
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
    /// Print Markdown, to paste into an issue
    #[arg(long, global = true, help_heading = "Output", conflicts_with = "json")]
    markdown: bool,
    /// Also save the report as one web page that works offline
    #[arg(long, global = true, help_heading = "Output", value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also save the report's packets for Wireshark, with a frame for each hop
    #[arg(long, global = true, help_heading = "Output", value_name = "FILE")]
    pcapng: Option<PathBuf>,
    /// Replace addresses and names with stand-ins, in the report and in every file saved
    #[arg(long, global = true, help_heading = "Output")]
    pub redact: bool,
    /// Show every hop of every exchange; twice, also debug the eBPF programs
    #[arg(short, long, global = true, help_heading = "Output", action = clap::ArgAction::Count)]
    pub verbose: u8,
}

impl Output {
    pub fn report(&self, report: &Report) -> Result<ExitCode> {
        let redacted = self.redact.then(|| Redactor::shared().report(report));
        let report = redacted.as_ref().unwrap_or(report);
        // Each output gets its turn, whichever fails.
        let outcomes = [
            print(&self.text(report)?),
            save(self.html.as_deref(), || Ok(html(report).into_bytes())),
            save(self.pcapng.as_deref(), || pcapng(report)),
        ];
        outcomes.into_iter().collect::<Result<()>>()?;
        Ok(ExitCode::from(match report.status {
            Status::Healthy => 0,
            Status::Broken => 1,
            Status::Inconclusive => 3,
        }))
    }

    /// Prints the report before the programs are detached, which can take a moment.
    pub fn conclude(&self, mut session: Session) -> Result<ExitCode> {
        let (report, write_error) = session.finish();
        let status = self.report(&report)?;
        write_error.map_or(Ok(()), Err)?;
        let saved = session.redacted_capture.take();
        // The process is about to end, and a large node's rules are slow to free one by one.
        std::mem::forget(session.survey.node.clone());
        drop(session);
        check_redacted(&report, saved.as_slice())?;
        Ok(status)
    }

    /// `saved` is the outcome of saving captures, with the paths of those that are redacted. They
    /// are saved first because the redactor learns the cluster's domain from them.
    pub fn report_and_check(
        &self,
        report: &Report,
        saved: Result<Vec<PathBuf>>,
    ) -> Result<ExitCode> {
        let status = self.report(report)?;
        check_redacted(report, &saved?).map(|()| status)
    }

    pub fn announce(&self, met: &Announcement) -> Result<()> {
        let line = || announcement(&met.line, met.is_decisive);
        Ok(match self {
            Self { json: true, .. } => write(&json_line(&json!({ "finding": met.finding }))?),
            // The document is to be pasted whole.
            Self { markdown: true, .. } => anstream::stderr().write_all(line().as_bytes()),
            _ => write(&line()),
        }?)
    }

    pub fn dry_run(&self, probes: &[String], closing: &str) -> Result<ExitCode> {
        self.refuse_report_options()?;
        let lines: String = probes
            .iter()
            .map(|probe| format!("  {}\n", printable(probe)))
            .collect();
        print(&match self.json {
            true => json_line(&json!({ "schema": SCHEMA, "dry_run": true, "probes": probes }))?,
            false => format!("Nothing was sent. A healthy run would send:\n{lines}{closing}\n"),
        })?;
        Ok(ExitCode::SUCCESS)
    }

    /// For a command that makes no report, so that nobody takes its output for redacted or saved.
    pub fn refuse_report_options(&self) -> Result<()> {
        let saves = self.html.is_some() || self.pcapng.is_some();
        ensure!(
            !saves && !self.markdown && !self.redact,
            "this makes no report, so --html, --markdown, --pcapng and --redact do not apply"
        );
        Ok(())
    }

    fn text(&self, report: &Report) -> Result<String> {
        let verbose = self.verbose > 0;
        Ok(match self {
            Self { json: true, .. } => json_line(report)?,
            Self { markdown: true, .. } => markdown(report, verbose),
            _ => render(report, verbose),
        })
    }
}

fn save(path: Option<&Path>, contents: impl FnOnce() -> Result<Vec<u8>>) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    let saved = contents().and_then(|bytes| Ok(create_private(path)?.write_all(&bytes)?));
    saved.with_context(|| format!("cannot write to {}", path.display()))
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
