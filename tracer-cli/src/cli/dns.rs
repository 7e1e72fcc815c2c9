use std::process::ExitCode;

use anyhow::{Context, Result};
use tracer_model::record::{Scope, Subject, Target};
use tracer_node::kernel::require_root;
use tracer_node::probe::check_name;
use tracer_node::survey::Survey;

use super::output::Output;
use super::trace::TraceOptions;
use crate::live::DnsCheck;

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
        let start = options.start();
        let focus = start.focus()?;
        let survey = Survey::take(&focus)?;
        if options.watch {
            let scope = Scope {
                targets: Target::ANY_DNS.to_vec(),
                name: name.clone(),
                ..Scope::default()
            };
            return options
                .run_watch(
                    name.map(|name| format!("DNS for {name}")),
                    scope,
                    survey,
                    focus,
                    output,
                )
                .await;
        }
        let check = DnsCheck::new(name.as_deref(), &start, &survey, &focus, options.timeout())?;
        if options.dry_run {
            return output.dry_run(&check.dry_run(&survey.node, options.effort()));
        }
        let mut session = options.session(Subject::Dns, Some(check.label()), survey, focus)?;
        check.run(&mut session, options.effort()).await?;
        output.conclude(session)
    }
}
