use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output::Output;
use crate::analysis::Analysis;
use crate::capture::Reader;
use crate::report::Report;

/// Analyse a saved capture; needs no root
#[derive(clap::Args)]
pub struct Replay {
    /// A file made with --write
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

impl Replay {
    pub fn run(self, output: &Output) -> Result<ExitCode> {
        ensure!(
            self.files.len() == 1,
            "this version cannot join captures; replay them one at a time"
        );
        let path = &self.files[0];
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
    ensure!(
        analysis.has_node(),
        "it is cut short before its description of the node"
    );
    Ok(analysis.finish())
}
