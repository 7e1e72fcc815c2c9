use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tracer_diagnose::report::SCHEMA;
use tracer_model::text::{Quote, count, list};
use tracer_report::{json_line, printable};

use super::{ClusterOptions, NodeOptions};
use crate::cli::output::{Output, print, say_on_stderr};
use crate::fleet::{self, Access, Choices, Cluster, Installation, Placement, Removal};
use crate::interrupt::Interrupt;

/// The exit status of a job that is partly done.
const PARTLY: u8 = 3;
const MAX_OBSTACLES: usize = 10;
const OFFLINE_HINT: &str = "--dry-run reads the cluster unless you add --offline";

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
    /// Grant the agents OpenShift's privileged SCC [default: where the cluster needs it]
    #[arg(long)]
    openshift: bool,
    /// Change nothing, and print the manifest, for `kubectl apply -f -`
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, ask no cluster, and print the manifest of a first installation
    #[arg(long, requires = "dry_run")]
    offline: bool,
    #[command(flatten)]
    nodes: NodeOptions,
}

impl Install {
    pub(super) async fn run(self, options: &ClusterOptions, output: &Output) -> Result<ExitCode> {
        output.refuse_report_options()?;
        let installation = Installation::lasting(options.namespace.as_deref());
        if self.dry_run {
            return self.preview(&installation, options, output).await;
        }
        let (cluster, choices) = (options.connect().await?, self.choices());
        let nodes = cluster.nodes().await?;
        self.nodes.selection().among(&cluster, &nodes).await?;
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

    /// Standard output has the manifest alone.
    async fn preview(
        &self,
        installation: &Installation,
        options: &ClusterOptions,
        output: &Output,
    ) -> Result<ExitCode> {
        let choices = self.choices();
        let preview = match self.cluster_to_read(options).await.context(OFFLINE_HINT)? {
            Some(cluster) => {
                let nodes = cluster.nodes().await.context(OFFLINE_HINT)?;
                self.nodes.selection().among(&cluster, &nodes).await?;
                installation.preview(&cluster, &choices).await?
            }
            None => installation.preview_offline(&choices)?,
        };
        if output.json {
            let changes = preview.settings.iter().filter(|it| it.is_changed());
            let list = json!({
                "apiVersion": "v1", "kind": "List", "items": preview.objects,
                "dry_run": true, "changes": Vec::from_iter(changes.map(ToString::to_string)),
            });
            return conclude(output, &[], list, true);
        }
        print(&preview.yaml()?)?;
        for setting in &preview.settings {
            say_on_stderr(&setting.to_string());
        }
        say_on_stderr("Nothing was changed.");
        Ok(ExitCode::SUCCESS)
    }

    /// One that is there but cannot be read is an error: to apply a first installation over its
    /// agents would reset them.
    async fn cluster_to_read(&self, options: &ClusterOptions) -> Result<Option<Cluster>> {
        if self.offline {
            return Ok(None);
        }
        let is_named = options.kubeconfig.is_some() || options.context.is_some();
        match options.connect().await {
            Err(_) if !is_named && !Access::has_a_default() => {
                say_on_stderr("No cluster is configured, so this is for a first installation.");
                Ok(None)
            }
            connected => connected.map(Some),
        }
    }

    fn choices(&self) -> Choices {
        let selection = self.nodes.selection();
        Choices {
            image: self.image.clone(),
            placement: (self.all_nodes || !selection.is_everything()).then(|| Placement {
                labels: selection.requirements(),
                names: selection.names,
            }),
            monitor: (self.monitor || self.no_monitor).then_some(self.monitor),
            metrics_port: self.metrics_port,
            openshift: self.openshift,
        }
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
