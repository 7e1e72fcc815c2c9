use std::process::ExitCode;

use anyhow::{Context, Result};
use tracer_model::record::Topic;
use tracer_node::kernel::require_root;

use super::output::Output;
use super::trace::TraceOptions;
use crate::live::{NodeRun, ServiceTarget};

/// Connect to a Service, or any address, and trace it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nettrace service 10.96.0.20
  nettrace service default/web:http --pod default/client
  nettrace service 10.96.0.20:80 --count 500")]
pub struct Service {
    /// IP, IP:PORT or [IPv6]:PORT, each with an optional /udp; or namespace/name[:port]
    target: String,
    #[command(flatten)]
    options: TraceOptions,
}

impl Service {
    pub async fn run(self, output: &Output) -> Result<ExitCode> {
        let Self {
            target: typed,
            options,
        } = self;
        let target: ServiceTarget = typed
            .parse()
            .with_context(|| format!("cannot use '{typed}'"))?;
        require_root()?;
        let question = options.question(Topic::default());
        let may_send = !options.watch && !options.dry_run;
        let run = NodeRun::for_target(target, question, may_send).await?;
        options.answer(run, output).await
    }
}
