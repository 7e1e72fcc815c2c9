use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tracer_model::record::{Question, Subject};
use tracer_node::kernel::{Depth, require_root};
use tracer_node::survey::Focus;

use super::output::Output;
use crate::live::{Session, Settings, survey_for_doctor};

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
            subject: Subject::Doctor,
            ..Question::default()
        };
        // The probes are attached only to learn which of them this kernel takes.
        let settings = Settings {
            limits: Default::default(),
            depth: Depth::Full,
            read_only: false,
            write: self.write,
            redact: output.redact,
            timeout: Duration::ZERO,
        };
        let focus = Focus::default();
        let mut session = Session::start(question, survey_for_doctor(&focus)?, focus, &settings)?;
        session.report_rule_tracing_on_offer();
        output.conclude(session)
    }
}
