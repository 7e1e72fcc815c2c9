use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::output::Output;
use crate::analysis::{Analysis, join};
use crate::capture::Reader;
use crate::report::Report;

/// Analyse saved captures, joining those from several nodes; needs no root
#[derive(clap::Args)]
pub struct Replay {
    /// Files made with --write
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

impl Replay {
    pub fn run(self, output: &Output) -> Result<ExitCode> {
        let [path] = &self.files[..] else {
            return output.report(&join(&self.files)?);
        };
        output.report(
            &analyse(path, output).with_context(|| format!("cannot replay {}", path.display()))?,
        )
    }
}

fn analyse(path: &Path, output: &Output) -> Result<Report> {
    let (mut reader, mut analysis) = (Reader::open(path)?, Analysis::default());
    while let Some(record) = reader.next()? {
        for finding in analysis.feed(record) {
            output.finding(&finding);
        }
    }
    analysis.require_node()?;
    Ok(analysis.finish())
}
