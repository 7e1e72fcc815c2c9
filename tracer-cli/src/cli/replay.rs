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
    /// With --redact, also save a redacted copy; give it once for each capture
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    write: Vec<PathBuf>,
}

impl Replay {
    pub fn run(self, output: &Output) -> Result<ExitCode> {
        let Self {
            files,
            write: copies,
        } = self;
        if !copies.is_empty() {
            ensure!(
                output.redact,
                "here --write saves a redacted copy, so it needs --redact"
            );
            ensure!(
                copies.len() == files.len(),
                "give --write once for each capture"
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
