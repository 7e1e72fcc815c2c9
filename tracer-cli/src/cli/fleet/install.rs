use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tracer_diagnose::report::SCHEMA;
use tracer_model::text::{Quote, count, list};
use tracer_report::{json_line, printable};

use super::{ClusterOptions, NodeOptions};
use crate::cli::output::{Output, print};
use crate::fleet::{self, Choices, Installation, Placement, Removal};
use crate::interrupt::Interrupt;

/// The exit status of a job that is partly done.
const PARTLY: u8 = 3;
const MAX_OBSTACLES: usize = 10;

/// Start an agent on each node, or change the agents; exec into one equals root on its node
///
/// What is not named stays as it is. A change is tried out beside the running agents first.
#[derive(clap::Args)]
pub struct Install {
    /// The agents' image, which must hold this version of nettrace [at first: localhost/nettrace:dev]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// Watch DNS all the time: serve Prometheus metrics, and keep failures for `dns --recent`
    #[arg(long)]
    monitor: bool,
    /// Turn monitor mode off
    #[arg(long, conflicts_with_all = ["monitor", "metrics_port"])]
    no_monitor: bool,
    /// The metrics' port on each node's address [at first: 9753]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    metrics_port: Option<u16>,
    /// Undo an earlier --selector or --node
    #[arg(long, conflicts_with_all = ["selector", "node"])]
    all_nodes: bool,
    #[command(flatten)]
    nodes: NodeOptions,
}

impl Install {
    pub(super) async fn run(self, options: &ClusterOptions, output: &Output) -> Result<ExitCode> {
        output.refuse_report_options()?;
        let (cluster, selection) = (options.connect().await?, self.nodes.selection());
        selection.among(&cluster, &cluster.nodes().await?).await?;
        let choices = Choices {
            image: self.image,
            placement: (self.all_nodes || !selection.is_everything()).then(|| Placement {
                labels: selection.requirements(),
                names: selection.names,
            }),
            monitor: (self.monitor || self.no_monitor).then_some(self.monitor),
            metrics_port: self.metrics_port,
        };
        let installation = Installation::lasting(options.namespace.as_deref());
        let interrupt = Interrupt::on_signals()?;
        let (settings, rollout) = installation.install(&cluster, &choices, &interrupt).await?;
        rollout.require_pods()?;

        let (namespace, running, wanted) = (
            &installation.namespace,
            rollout.running.len(),
            rollout.wanted,
        );
        let stuck = rollout.obstacles.iter();
        let stuck = stuck.map(|(node, why)| format!("{node}: {why}"));
        let behind = rollout.outdated.iter().filter(|_| running < wanted);
        let behind = behind.map(|node| format!("{node}: its earlier agent has yet to be replaced"));
        let obstacles: Vec<_> = stuck.chain(behind).collect();
        ensure!(
            running + rollout.outdated.len() > 0,
            "the DaemonSet is in namespace {namespace}, but no agent runs yet ({}); mend that and \
             install again, or run `nettrace fleet uninstall`",
            obstacles.first().map_or("", String::as_str)
        );
        let mut lines: Vec<_> = settings.iter().map(ToString::to_string).collect();
        lines.push(format!(
            "Agents run on {running} of {}, in namespace {namespace}.",
            count(wanted, "node")
        ));
        lines.extend(obstacles.iter().take(MAX_OBSTACLES).cloned());
        let changes = settings.iter().filter(|setting| setting.is_changed());
        let facts = json!({
            "namespace": namespace, "wanted": wanted, "running": running, "obstacles": obstacles,
            "changes": Vec::from_iter(changes.map(ToString::to_string)),
        });
        conclude(output, &lines, facts, running >= wanted)
    }
}

pub(super) async fn uninstall(options: &ClusterOptions, output: &Output) -> Result<ExitCode> {
    output.refuse_report_options()?;
    let cluster = options.connect().await?;
    let Removal {
        removed,
        kept,
        remaining,
    } = fleet::uninstall(&cluster, options.namespace.as_deref()).await?;
    let mut lines = vec![match (&removed[..], &remaining[..]) {
        ([], []) if kept.is_empty() => "There was nothing to remove.".to_owned(),
        ([], []) => "Nothing was removed.".to_owned(),
        (_, []) => format!("Removed {}.", list(removed.iter().map(Quote::of))),
        _ => format!(
            "Kubernetes has yet to remove {}. A node that is down, or an API service that is \
             unavailable, holds that up until it is back.",
            list(remaining.iter().map(Quote::of))
        ),
    }];
    let kept = Vec::from_iter(kept.iter().map(|(what, why)| format!("{what}: {why}")));
    lines.extend(kept.iter().map(|line| format!("Kept {line}.")));
    let facts = json!({"removed": removed, "kept": kept, "remaining": remaining});
    conclude(output, &lines, facts, remaining.is_empty())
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
