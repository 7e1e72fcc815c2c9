//! What `fleet check`, `dns`, `service`, `watch` and `doctor` share.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use tracer_diagnose::analysis::join;
use tracer_model::record::{Method, Topic};

use super::{ClusterOptions, NodeOptions};
use crate::cli::output::Output;
use crate::fleet::{Choices, Cluster, DEFAULT_IMAGE, FleetRun, Installation, Plan, Request};
use crate::interrupt::Interrupt;

const MAX_WAITING_BULLETINS: usize = 4096;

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
    /// The most agents to talk to at once, each over a connection to the API server [default: 64;
    /// for `check`, one for every four nodes, from 64 to 256]
    #[arg(long, value_name = "N", help_heading = "Cluster")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(2..=10_000))]
    max_connections: Option<usize>,
    /// Also save the captures in this new directory, for `nettrace replay`
    #[arg(long, value_name = "DIRECTORY", help_heading = "Output")]
    write: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Monitor mode")]
pub struct RecentOptions {
    /// Send nothing, and show the incidents that monitor mode has kept
    #[arg(long, conflicts_with = "ephemeral")]
    recent: bool,
    /// Only those of this last stretch of time, such as 12h [default: all]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, requires = "recent")]
    since: Option<Duration>,
}

impl RecentOptions {
    /// `None` without `--recent`.
    pub(super) fn request(&self, topic: Topic) -> Option<Request> {
        self.recent.then(|| Request {
            since: self.since,
            ..Request::plain(topic, Method::Recall)
        })
    }
}

impl AskOptions {
    pub(super) async fn plan(
        &self,
        request: Request,
        options: &ClusterOptions,
    ) -> Result<(Cluster, Plan)> {
        let cluster = options.connect().await?;
        let plan = Plan::make(
            &cluster,
            request,
            &self.nodes.selection(),
            self.max_connections,
            options.deadline,
        )
        .await?;
        Ok((cluster, plan))
    }

    pub(super) async fn ask(
        self,
        request: Request,
        options: &ClusterOptions,
        output: &Output,
    ) -> Result<ExitCode> {
        let (cluster, plan) = self.plan(request, options).await?;
        let run = FleetRun::new(plan, self.write.as_deref(), output.redact)?;
        let (namespace, interrupt) = (options.namespace.as_deref(), Interrupt::on_signals()?);
        let agents = match self.ephemeral {
            true => {
                Installation::ephemeral(namespace)
                    .where_allowed(&cluster)
                    .await?
            }
            false => Installation::lasting(namespace),
        };
        let ask = async {
            let (sender, bulletins) = tokio::sync::mpsc::channel(MAX_WAITING_BULLETINS);
            let (captures, ()) = tokio::join!(
                run.gather(&cluster, &agents, &interrupt, sender),
                super::watch::show(bulletins, output)
            );
            let captures = captures?;
            let saved = run.save(&captures);
            output.report_and_check(&join(&captures)?, saved)
        };
        if !self.ephemeral {
            return ask.await;
        }
        let choices = Choices {
            image: Some(self.image),
            placement: Some(run.plan.placement()),
            ..Choices::default()
        };
        agents.around(&cluster, &choices, &interrupt, ask).await
    }
}
