use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{ClusterOptions, NodeOptions};
use crate::cli::output::{Output, print};
use crate::diagnose::{count, list};
use crate::fleet::{self, DEFAULT_IMAGE, DEFAULT_METRICS_PORT, Installation, Manifest, Placement};
use crate::report::{SCHEMA, json_line, printable};

/// The exit status of a job that is partly done.
const PARTLY: u8 = 3;
const MAX_OBSTACLES: usize = 10;

/// Start an agent on each node, or change the agents; exec into one equals root on its node
#[derive(clap::Args)]
pub struct Install {
    /// The agents' image, which must hold this version of nettrace
    #[arg(long, default_value = DEFAULT_IMAGE)]
    image: String,
    /// Watch DNS all the time: serve Prometheus metrics, and keep failures for `dns --recent`
    #[arg(long)]
    monitor: bool,
    /// The metrics' port on each node's address
    #[arg(long, value_name = "PORT", requires = "monitor", default_value_t = DEFAULT_METRICS_PORT)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    metrics_port: u16,
    #[command(flatten)]
    nodes: NodeOptions,
}

impl Install {
    pub(super) async fn run(self, options: &ClusterOptions, output: &Output) -> Result<ExitCode> {
        output.refuse_report_options()?;
        let (cluster, selection) = (options.connect().await?, self.nodes.selection());
        selection.among(&cluster, &cluster.nodes().await?).await?;
        let manifest = Manifest {
            image: self.image,
            placement: Placement {
                labels: selection.requirements(),
                names: selection.names,
            },
            metrics_port: self.monitor.then_some(self.metrics_port),
        };
        let installation = Installation::lasting(options.namespace.as_deref());
        installation.apply(&cluster, &manifest).await?;
        let rollout = installation.wait(&cluster).await?;
        rollout.require_pods()?;

        let (namespace, running, wanted) =
            (&installation.namespace, rollout.running, rollout.wanted);
        let obstacles = rollout.obstacles.iter();
        let obstacles: Vec<_> = obstacles
            .map(|(node, why)| format!("{node}: {why}"))
            .collect();
        ensure!(
            running > 0,
            "the DaemonSet is in namespace {namespace}, but no agent runs yet ({}); mend that and \
             install again, or run `nettrace fleet uninstall`",
            obstacles.first().map_or("", String::as_str)
        );
        let mut lines = vec![format!(
            "Agents run on {running} of {}, in namespace {namespace}.",
            count(wanted, "node")
        )];
        lines.extend(obstacles.iter().take(MAX_OBSTACLES).cloned());
        let facts = json!({
            "namespace": namespace, "wanted": wanted, "running": running, "obstacles": obstacles,
        });
        conclude(output, &lines, facts, running >= wanted)
    }
}

pub(super) async fn uninstall(options: &ClusterOptions, output: &Output) -> Result<ExitCode> {
    output.refuse_report_options()?;
    let cluster = options.connect().await?;
    let [removed, remaining] = fleet::uninstall(&cluster, options.namespace.as_deref()).await?;
    let line = match (&removed[..], &remaining[..]) {
        ([], []) => "There was nothing to remove.".to_owned(),
        (_, []) => format!("Removed {}.", list(&removed)),
        _ => format!(
            "Kubernetes has yet to remove {}. A node that is down, or an API service that is \
             unavailable, holds that up until it is back.",
            list(&remaining)
        ),
    };
    let facts = json!({"removed": removed, "remaining": remaining});
    conclude(output, &[line], facts, remaining.is_empty())
}

fn conclude(
    output: &Output,
    lines: &[String],
    mut facts: Value,
    is_done: bool,
) -> Result<ExitCode> {
    facts["schema"] = SCHEMA.into();
    print(&match output.json {
        true => json_line(&facts)?,
        false => lines.iter().map(|line| printable(line) + "\n").collect(),
    })?;
    Ok(ExitCode::from(if is_done { 0 } else { PARTLY }))
}
