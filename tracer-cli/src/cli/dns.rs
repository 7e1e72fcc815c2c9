use std::process::ExitCode;

use anyhow::{Context, Result};
use tracer_model::record::Topic;
use tracer_node::kernel::require_root;
use tracer_node::probe::check_name;

use super::output::Output;
use super::trace::TraceOptions;
use crate::live::{NodeRun, focus_on};

/// Resolve a name as a pod would, and trace it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nettrace dns
  nettrace dns api.example.com --pod default/web-0
  nettrace dns --watch --duration 30s
  nettrace dns --redact --html report.html")]
pub struct Dns {
    /// The name to resolve [default: the `kubernetes` Service]
    name: Option<String>,
    #[command(flatten)]
    options: TraceOptions,
}

impl Dns {
    pub async fn run(self, output: &Output) -> Result<ExitCode> {
        let Self { name, options } = self;
        if let Some(name) = &name {
            check_name(name).with_context(|| format!("cannot resolve '{name}'"))?;
        }
        require_root()?;
        let question = options.question(Topic::Dns {
            name: name.map(Into::into),
        });
        let focus = focus_on(&question.origin)?;
        options.answer(NodeRun::new(question, focus)?, output).await
    }
}
