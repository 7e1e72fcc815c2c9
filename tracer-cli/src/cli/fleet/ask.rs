//! What `fleet dns`, `service` and `doctor` share.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;

use super::{ClusterOptions, NodeOptions};
use crate::cli::output::Output;
use crate::fleet::{Choices, DEFAULT_IMAGE, Inquiry, Installation, Limits, Mode, Plan};
use crate::interrupt::Interrupt;

#[derive(clap::Args)]
pub struct AskOptions {
    #[command(flatten)]
    nodes: NodeOptions,
    /// Install agents for this run alone, and remove them after it
    #[arg(long, help_heading = "Cluster")]
    ephemeral: bool,
    /// The image of those agents
    #[arg(long, requires = "ephemeral", default_value = DEFAULT_IMAGE, help_heading = "Cluster")]
    image: String,
    /// The most agents to talk to at once, each over a connection to the API server
    #[arg(long, value_name = "N", default_value_t = 64, help_heading = "Cluster")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(2..=10_000))]
    max_connections: usize,
    /// Also save the captures in this new directory, for `nettrace replay`
    #[arg(long, value_name = "DIRECTORY", help_heading = "Output")]
    write: Option<PathBuf>,
}

impl AskOptions {
    pub(super) async fn ask(
        self,
        mode: Mode,
        options: &ClusterOptions,
        output: &Output,
    ) -> Result<ExitCode> {
        ensure!(
            !output.redact || self.write.is_none(),
            "a fleet's captures are saved as they come; leave --redact out, and make redacted \
             copies with `nettrace replay --redact --write`"
        );
        let limits = Limits {
            connections: self.max_connections,
            deadline: options.deadline,
        };
        let cluster = options.connect().await?;
        let plan = Plan::make(&cluster, mode, &self.nodes.selection(), limits).await?;
        let inquiry = Inquiry::new(plan, self.write.as_deref())?;
        let (namespace, interrupt) = (options.namespace.as_deref(), Interrupt::on_signals()?);
        if !self.ephemeral {
            let agents = Installation::lasting(namespace);
            return output.report(&inquiry.run(&cluster, &agents, &interrupt).await?);
        }

        let agents = Installation::ephemeral(namespace);
        let choices = Choices {
            image: Some(self.image),
            placement: Some(inquiry.plan.placement()),
            ..Choices::default()
        };
        let ask = async { output.report(&inquiry.run(&cluster, &agents, &interrupt).await?) };
        agents.around(&cluster, &choices, &interrupt, ask).await
    }
}
