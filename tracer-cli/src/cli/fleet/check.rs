//! `fleet check`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tracer_model::record::{Origin, Topic};

use super::ask::{AskOptions, RecentOptions};
use super::{ClusterOptions, object_name};
use crate::cli::functions::Functions;
use crate::cli::output::Output;
use crate::cli::trace::Manner;
use crate::fleet::{Request, Tracing, dry_run};

pub const DEFAULT_RATE: u32 = 200;

/// Test DNS from every node, the paths between nodes and every Service, and trace what fails
#[derive(clap::Args)]
pub struct Check {
    /// Only the Services of these namespaces [default: all]
    #[arg(value_name = "NAMESPACE", value_parser = object_name, value_delimiter = ',')]
    namespaces: Vec<String>,
    /// List the probes, and send none; needs no agents
    #[arg(long, conflicts_with_all = ["write", "ephemeral", "recent"], help_heading = "Probing")]
    dry_run: bool,
    /// The most probes a second from each node
    #[arg(long, value_name = "N", default_value_t = DEFAULT_RATE, help_heading = "Probing")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    rate: u32,
    /// The most probes that all nodes together send
    #[arg(
        long,
        value_name = "N",
        default_value_t = 200_000,
        help_heading = "Probing"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_probes: u32,
    /// Never add a temporary nftables table; the deciding rule is then inferred
    #[arg(long, help_heading = "Probing")]
    read_only: bool,
    #[command(flatten)]
    functions: Functions,
    #[command(flatten)]
    recent: RecentOptions,
    #[command(flatten)]
    ask: AskOptions,
}

impl Check {
    pub(super) async fn run(self, options: &ClusterOptions, output: &Output) -> Result<ExitCode> {
        if let Some(request) = self.recent.request(Topic::Cluster) {
            return self
                .ask
                .ask(
                    Request {
                        namespaces: self.namespaces,
                        ..request
                    },
                    options,
                    output,
                )
                .await;
        }
        let manner = Manner {
            watch: false,
            all_endpoints: true,
            count: None,
            interval: None,
            // A look-up that hangs is waited out once in `dns`, and here not at all.
            timeout: Some(Duration::from_secs(2)),
        };
        let request = Request {
            question: manner.question(Topic::Cluster, Origin::Anywhere),
            tracing: Tracing {
                is_light: false,
                read_only: self.read_only,
                functions: self.functions.globs(),
            },
            max_probes: self.max_probes as usize,
            namespaces: self.namespaces,
            probes_per_second: self.rate,
            ..Request::default()
        };
        if !self.dry_run {
            return self.ask.ask(request, options, output).await;
        }
        output.refuse_report_options()?;
        let (cluster, plan) = self.ask.plan(request, options).await?;
        let (probes, summary) = dry_run(&cluster, &plan).await?;
        output.dry_run(&probes, &summary)
    }
}
