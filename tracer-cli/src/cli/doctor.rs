use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use tracer_model::record::{Question, Topic};
use tracer_node::kernel::require_root;
use tracer_node::survey::Focus;

use super::output::Output;
use crate::live::{NodeRun, Settings};

/// Check the node without sending a packet, and say what this kernel lets nettrace see
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nettrace doctor
  nettrace doctor --markdown --redact")]
pub struct Doctor {
    /// Also save what was read, for `nettrace replay`
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    write: Option<PathBuf>,
}

impl Doctor {
    pub async fn run(self, output: &Output) -> Result<ExitCode> {
        require_root()?;
        let question = Question {
            topic: Topic::Node,
            ..Question::default()
        };
        let settings = Settings {
            write: self.write,
            redact: output.redact,
            ..Settings::default()
        };
        let run = NodeRun::new(question, Focus::default())?;
        output.conclude(run.check(&settings).await?)
    }
}
