use std::process::ExitCode;

use anyhow::{Context, Result};
use tracer_model::record::{Scope, Subject};
use tracer_node::kernel::require_root;
use tracer_node::survey::Survey;

use super::output::Output;
use super::trace::TraceOptions;
use crate::live::{ServiceCheck, ServiceTarget};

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
        let mut target: ServiceTarget = typed
            .parse()
            .with_context(|| format!("cannot use '{typed}'"))?;
        require_root()?;
        let (start, timeout) = (options.start(), options.timeout());
        let mut focus = start.focus()?;
        focus.interest = target.interest();
        let mut survey = Survey::take(&focus)?;
        if !options.watch && !options.dry_run {
            target = ServiceCheck::look_up(&target, &start, &survey, &focus, timeout)
                .await
                .unwrap_or(target);
        }
        let check = ServiceCheck::new(&target, &start, &survey, &focus, timeout)?;
        if options.dry_run {
            return output.dry_run(&check.dry_run(&survey.node, options.effort()));
        }
        focus.addresses = check.addresses();
        if !focus.addresses.is_empty() {
            survey = survey.widen(&focus)?;
        }
        if options.watch {
            let scope = Scope {
                targets: check.targets(&survey.node),
                ..Scope::default()
            };
            return options
                .run_watch(Some(check.label), scope, survey, focus, output)
                .await;
        }
        let mut session =
            options.session(Subject::Service, Some(check.label.clone()), survey, focus)?;
        check.run(&mut session, options.effort()).await?;
        output.conclude(session)
    }
}
