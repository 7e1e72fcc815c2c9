//! `nettrace fleet`, which is also all of `kubectl nettrace`.

mod ask;
mod check;
mod install;
mod question;
mod watch;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use tracer_model::record::{Method, Topic};

use super::output::Output;
use super::trace::duration;
use crate::fleet::{Access, Cluster, Request, Selection};

const EXAMPLES: &str = "Examples:
  nettrace fleet install --image registry.example.com/nettrace:1
  nettrace fleet check
  nettrace fleet watch --duration 1m
  nettrace fleet dns
  nettrace fleet service default/web --pod default/client";

/// Ask the same of a whole cluster, through an agent on each node
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Fleet {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterOptions,
}

/// Follows DNS and Service packets across a cluster, and says where they died and why.
#[derive(Parser)]
#[command(
    name = "nettrace",
    bin_name = "kubectl nettrace",
    version,
    max_term_width = 100
)]
#[command(after_help = super::EXIT_STATUS)]
pub struct Plugin {
    #[command(flatten)]
    pub fleet: Fleet,
    #[command(flatten)]
    pub output: Output,
}

#[derive(clap::Subcommand)]
enum Command {
    Install(install::Install),
    /// Remove the agents, and a namespace that was made for them and holds nothing else
    Uninstall,
    Check(check::Check),
    Dns(question::Dns),
    Service(question::Service),
    Watch(watch::Watch),
    /// Check every node without sending a packet
    Doctor(ask::AskOptions),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
struct ClusterOptions {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The agents' namespace [default: nettrace]
    #[arg(short, long, global = true, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    /// How long to wait for the API server, or for a step on one node
    #[arg(long, global = true, value_name = "TIME", value_parser = duration, default_value = "30s")]
    deadline: Duration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Nodes (by default, all)")]
struct NodeOptions {
    /// Only nodes with these labels, such as zone=a,pool!=gpu
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<String>,
    /// Only this node; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    node: Vec<String>,
}

impl Plugin {
    /// kubectl finds its plugins by file name. What a laptop can do besides stays within reach.
    pub fn is_how_we_were_called() -> bool {
        let mut words = std::env::args_os();
        let [program, first] = [(); 2].map(|()| words.next().unwrap_or_default());
        let is_plain = ["fleet", "replay", "explain"]
            .iter()
            .any(|name| first == *name);
        Path::new(&program).ends_with("kubectl-nettrace") && !is_plain
    }
}

impl Fleet {
    pub async fn run(self, output: &Output) -> Result<ExitCode> {
        let cluster = &self.cluster;
        match self.command {
            Command::Install(command) => command.run(cluster, output).await,
            Command::Uninstall => install::uninstall(cluster, output).await,
            Command::Check(command) => command.run(cluster, output).await,
            Command::Dns(command) => command.run(cluster, output).await,
            Command::Service(command) => command.run(cluster, output).await,
            Command::Watch(command) => command.run(cluster, output).await,
            Command::Doctor(options) => {
                let request = Request::plain(Topic::Node, Method::default());
                options.ask(request, cluster, output).await
            }
        }
    }
}

impl ClusterOptions {
    async fn connect(&self) -> Result<Cluster> {
        let access = Access {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
        };
        Cluster::connect(&access, self.deadline).await
    }
}

impl NodeOptions {
    fn selection(&self) -> Selection {
        Selection {
            labels: self.selector.clone(),
            names: self.node.clone(),
        }
    }
}

/// Names go into the API's paths.
fn object_name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid =
        text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || "-.".contains(c));
    is_valid
        .then(|| text.to_owned())
        .ok_or_else(|| "a name has only lower-case letters, digits, '-' and '.'".to_owned())
}
