use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use tracer_diagnose::analysis::{Analysis, join};
use tracer_diagnose::finding::Finding;
use tracer_diagnose::report::Report;
use tracer_model::capture::{Input, Recording, Run};
use tracer_report::redact;

use super::board::Board;
use super::output::{Output, say_on_stderr};

/// Analyse saved captures, joining those from several nodes; needs no root
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nettrace replay dns.capture --markdown
  nettrace replay client.capture server.capture --html report.html
  nettrace replay captures/
  ssh node sudo cat dns.capture.gz | nettrace replay -
  nettrace replay dns.capture --redact --write public.capture")]
pub struct Replay {
    /// Files made with --write, gzipped or not; directories of them; or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// With --redact, also save a redacted copy; give it once for each capture, or name a directory
    #[arg(long, value_name = "PATH", help_heading = "Output")]
    write: Vec<PathBuf>,
}

impl Replay {
    pub fn run(self, output: &Output) -> Result<ExitCode> {
        let Self {
            files,
            write: copies,
        } = self;
        let inputs = Input::all(&files, !copies.is_empty(), |stranger| {
            say_on_stderr(&format!("skipping {}: not a capture", stranger.display()))
        })?;
        let copies = match &copies[..] {
            [directory] if directory.is_dir() => numbered_in(directory, inputs.len())?,
            _ => copies,
        };
        if !copies.is_empty() {
            ensure!(
                output.redact,
                "here --write saves a redacted copy, so it needs --redact"
            );
            ensure!(
                copies.len() == inputs.len(),
                "give --write once for each capture, or name an empty directory"
            );
        }
        let report = replay(&inputs, |finding| Board::new(output).finding(finding))?;
        let saved = inputs.iter().zip(&copies).try_for_each(|(input, copy)| {
            redact::copy(input, copy).with_context(|| format!("cannot copy {}", input.name))
        });
        output.report_and_check(&report, saved.map(|()| copies))
    }
}

/// The captures' own names are not used, as they are often those of nodes.
fn numbered_in(directory: &Path, count: usize) -> Result<Vec<PathBuf>> {
    let is_empty = directory
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        is_empty,
        "{} is not an empty directory",
        directory.display()
    );
    Ok((1..=count)
        .map(|number| directory.join(format!("{number}.capture")))
        .collect())
}

/// What went to a pipe cannot be read back, and goes unchecked.
pub fn check_redacted(real: &Report, copies: &[PathBuf]) -> Result<()> {
    if copies.is_empty() || !copies.iter().all(|copy| copy.is_file()) {
        return Ok(());
    }
    let copies: Vec<_> = copies.iter().map(|copy| Input::file(copy)).collect();
    redact::check(real, &replay(&copies, |_| true)?)
}

fn replay(inputs: &[Input], on_finding: impl Fn(&Finding) -> bool) -> Result<Report> {
    let runs = Run::all(inputs)?;
    let [run] = &runs[..] else { return join(&runs) };
    analyse(run, on_finding).with_context(|| format!("cannot replay {}", run.name()))
}

fn analyse(run: &Run, on_finding: impl Fn(&Finding) -> bool) -> Result<Report> {
    let mut analysis = Analysis::default();
    run.play(|record| {
        for finding in analysis.feed(record) {
            on_finding(&finding);
        }
    })?;
    analysis.require_enough()?;
    Ok(analysis.finish())
}
