use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output::Output;
use crate::analysis::{Analysis, join};
use crate::capture::Reader;
use crate::diagnose::Finding;
use crate::redact;
use crate::report::Report;

/// Analyse saved captures, joining those from several nodes; needs no root
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nettrace replay dns.capture --markdown
  nettrace replay client.capture server.capture --html report.html
  nettrace replay dns.capture --redact --write public.capture")]
pub struct Replay {
    /// Files made with --write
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
        let copies = match &copies[..] {
            [directory] if directory.is_dir() => numbered_in(directory, files.len())?,
            _ => copies,
        };
        if !copies.is_empty() {
            ensure!(
                output.redact,
                "here --write saves a redacted copy, so it needs --redact"
            );
            ensure!(
                copies.len() == files.len(),
                "give --write once for each capture, or name an empty directory"
            );
        }
        for file in files
            .iter()
            .filter(|file| !copies.is_empty() && file.exists())
        {
            ensure!(
                file.is_file(),
                "{} has to be read twice, so it must be a file",
                file.display()
            );
        }
        let report = replay(&files, |finding| output.finding(finding))?;
        let status = output.report(&report)?;
        for (file, copy) in files.iter().zip(&copies) {
            redact::copy(file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
        }
        check_redacted(&report, &copies)?;
        Ok(status)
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
    redact::check(real, &replay(copies, |_| true)?)
}

fn replay(files: &[PathBuf], on_finding: impl Fn(&Finding) -> bool) -> Result<Report> {
    let [path] = files else { return join(files) };
    analyse(path, on_finding).with_context(|| format!("cannot replay {}", path.display()))
}

fn analyse(path: &Path, on_finding: impl Fn(&Finding) -> bool) -> Result<Report> {
    let (mut reader, mut analysis) = (Reader::open(path)?, Analysis::default());
    while let Some(record) = reader.next()? {
        for finding in analysis.feed(record) {
            on_finding(&finding);
        }
    }
    analysis.require_node()?;
    Ok(analysis.finish())
}
