//! `fleet dns` and `fleet service`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ArgGroup;
use tracer_model::record::{Origin, Question, Topic};
use tracer_node::probe::check_name;

use super::ask::{AskOptions, RecentOptions};
use super::check::DEFAULT_RATE;
use super::{ClusterOptions, object_name};
use crate::cli::output::Output;
use crate::cli::trace::{Manner, duration};
use crate::cli::tracing::TracingOptions;
use crate::fleet::{Request, Tracing};
use crate::live::ServiceTarget;
use crate::pod_name::{PodName, is_a_selector};

/// Resolve a name from every node, and trace it across them
#[derive(clap::Args)]
pub struct Dns {
    /// The name to resolve [default: the `kubernetes` Service]
    #[arg(conflicts_with = "recent")]
    name: Option<String>,
    #[command(flatten)]
    recent: RecentOptions,
    #[command(flatten)]
    trace: TraceOptions,
    #[command(flatten)]
    ask: AskOptions,
}

/// Reach a URL, a name, a Service or an address from every node, and trace it across them
#[derive(clap::Args)]
pub struct Service {
    /// An http:// or https:// URL; HOST[:PORT] or [IPv6]:PORT, with an optional /udp;
    /// namespace/name[:port]; or svc/name[:port]
    target: String,
    #[command(flatten)]
    recent: RecentOptions,
    #[command(flatten)]
    trace: TraceOptions,
    #[command(flatten)]
    ask: AskOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where to start")]
pub struct StartOptions {
    /// From [NAMESPACE/]NAME, the start of a name, deploy/NAME and its kin, or a label selector
    /// [default: pods picked on each node, or in a watch all of them]
    #[arg(long, value_name = "POD", value_parser = pod_name)]
    #[arg(conflicts_with_all = ["host", "selector", "node"])]
    pod: Option<String>,
    /// From the nodes themselves
    #[arg(long)]
    host: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Probing")]
#[command(group = ArgGroup::new("while_watching").arg("duration").requires("watch"))]
#[command(group = ArgGroup::new("not_recalled").multiple(true).conflicts_with("recent").args([
    "pod", "host", "all_endpoints", "count", "interval", "max_probes", "watch", "timeout", "read_only", "functions", "duration", "deep",
]))]
struct TraceOptions {
    /// Probe every endpoint and port, not just the first 8
    #[arg(long, conflicts_with = "watch")]
    all_endpoints: bool,
    /// Repeat the probe this many times on each node, to catch rare loss
    #[arg(long, value_name = "N", conflicts_with = "watch")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    count: Option<u32>,
    /// The time between repeats [default: 10ms]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "count")]
    interval: Option<Duration>,
    /// The most probes that all nodes together send, and so that one backend receives
    #[arg(
        long,
        value_name = "N",
        default_value_t = 20_000,
        conflicts_with = "watch"
    )]
    max_probes: usize,
    /// Send nothing and follow real traffic, until interrupted
    #[arg(long, help_heading = "Watching")]
    watch: bool,
    #[command(flatten)]
    start: StartOptions,
    #[command(flatten)]
    tracing: TracingOptions,
}

impl Dns {
    pub(super) async fn run(self, cluster: &ClusterOptions, output: &Output) -> Result<ExitCode> {
        if let Some(name) = &self.name {
            check_name(name).with_context(|| format!("cannot resolve '{name}'"))?;
        }
        let topic = Topic::Dns {
            name: self.name.map(Into::into),
        };
        let request = self
            .recent
            .request(topic.clone())
            .unwrap_or_else(|| self.trace.request(topic, None));
        self.ask.ask(request, cluster, output).await
    }
}

impl Service {
    pub(super) async fn run(self, cluster: &ClusterOptions, output: &Output) -> Result<ExitCode> {
        let target = ServiceTarget::parse(&self.target)?;
        let request = match self.recent.request(Topic::default()) {
            Some(request) => Request {
                target: Some(target),
                ..request
            },
            None => self.trace.request(Topic::default(), Some(target)),
        };
        self.ask.ask(request, cluster, output).await
    }
}

impl StartOptions {
    pub fn origin(self) -> Origin {
        match self.pod {
            Some(pod) => Origin::Pod(pod.into()),
            None if self.host => Origin::Host,
            None => Origin::Anywhere,
        }
    }
}

impl TracingOptions {
    pub fn request(self, question: Question) -> Request {
        Request {
            tracing: Tracing {
                is_light: question.is_a_watch() && !self.deep,
                read_only: self.read_only,
                functions: self.functions.globs(),
            },
            question,
            duration: self.duration,
            probes_per_second: DEFAULT_RATE,
            ..Request::default()
        }
    }
}

impl TraceOptions {
    fn request(self, topic: Topic, target: Option<ServiceTarget>) -> Request {
        let manner = Manner {
            watch: self.watch,
            all_endpoints: self.all_endpoints,
            count: self.count,
            interval: self.interval,
            timeout: self.tracing.timeout,
        };
        Request {
            target,
            max_probes: self.max_probes,
            ..self
                .tracing
                .request(manner.question(topic, self.start.origin()))
        }
    }
}

fn pod_name(text: &str) -> Result<String, String> {
    if !is_a_selector(text) {
        // A name goes into the path of a request.
        let PodName {
            namespace, name, ..
        } = PodName::parse(text);
        namespace.map(object_name).transpose()?;
        object_name(name.trim_end_matches('-'))?;
    }
    Ok(text.to_owned())
}
