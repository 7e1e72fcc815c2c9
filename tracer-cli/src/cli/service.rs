use std::process::ExitCode;

use anyhow::Result;
use tracer_model::record::Topic;
use tracer_node::kernel::require_root;

use super::output::Output;
use super::trace::TraceOptions;
use crate::live::{NodeRun, ServiceTarget};

/// Reach a URL, a name, a Service or an address as a pod would, and trace it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nettrace service https://cart.shop/items --pod deploy/front
  nettrace service db.shop:5432
  nettrace service default/web:http --pod default/client
  nettrace service 10.96.0.20:80 --count 500")]
pub struct Service {
    /// An http:// or https:// URL; HOST[:PORT] or [IPv6]:PORT, with an optional /udp;
    /// namespace/name[:port]; or svc/name[:port]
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
        let target = ServiceTarget::parse(&typed)?;
        require_root()?;
        let question = options.question(Topic::default());
        let may_send = !options.watch && !options.dry_run;
        let run = NodeRun::for_target(target, question, may_send).await?;
        options.answer(run, output).await
    }
}
