//! The options that `dns`, `service` and `watch` share, and the question that they make.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::ArgGroup;
use tracer_model::record::{Effort, Method, Origin, Question, Topic};
use tracer_node::kernel::Depth;

use super::board::Board;
use super::output::{Output, say_on_stderr};
use super::tracing::TracingOptions;
use crate::live::{Limits, News, NodeRun, Settings, until, watch};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// As long as a resolver waits.
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_INTERVAL: Duration = Duration::from_millis(10);
const DEFAULT_MAX_SIZE: u64 = 256 << 20;
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
#[command(
    next_help_heading = "Where to start (by default, pods picked on this node, or in a watch all of them)"
)]
#[group(multiple = false)]
struct StartOptions {
    /// From this pod: [NAMESPACE/]NAME, the start of its name, or deploy/NAME and its kin
    #[arg(long, value_name = "POD")]
    pod: Option<String>,
    /// As this process: from its network namespace, with its user and its resolver
    #[arg(long)]
    pid: Option<u32>,
    /// From this network namespace
    #[arg(long, value_name = "NAME|PATH")]
    netns: Option<String>,
    /// From the node itself
    #[arg(long)]
    host: bool,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("while_watching").multiple(true).args(["duration", "buffer", "max_size"]).requires("watch"))]
pub struct TraceOptions {
    /// Probe every endpoint and port, not just the first 8
    #[arg(long, conflicts_with = "watch", help_heading = "Probing")]
    all_endpoints: bool,
    /// Repeat the probe this many times, to catch loss rarer than 1 in 5
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000), conflicts_with = "watch", help_heading = "Probing")]
    count: Option<u32>,
    /// The time between repeats [default: 10ms]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "count", help_heading = "Probing")]
    interval: Option<Duration>,
    /// List the probes, and send none
    #[arg(long, conflicts_with_all = ["watch", "write"], help_heading = "Probing")]
    pub dry_run: bool,
    /// Send nothing and follow real traffic, until interrupted
    #[arg(long, help_heading = "Watching")]
    pub watch: bool,
    #[command(flatten)]
    node: NodeOptions,
}

/// What a probe and a watch both take.
#[derive(clap::Args)]
pub struct NodeOptions {
    #[command(flatten)]
    start: StartOptions,
    #[command(flatten)]
    tracing: TracingOptions,

    /// Room for events on their way out of the kernel [default: 8MiB, or 16MiB for `watch`]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size, help_heading = "Watching")]
    buffer: Option<u32>,
    /// Keep the capture under this size, in FILE and the older FILE.1 [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = capture_size, requires = "write", help_heading = "Watching")]
    max_size: Option<u64>,

    /// Also save the capture, for `nettrace replay`
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    write: Option<PathBuf>,
    #[arg(from_global)]
    redact: bool,
}

fn size(text: &str, range: std::ops::RangeInclusive<u64>) -> Option<u64> {
    let bytes = parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .ok();
    bytes.filter(|bytes| range.contains(bytes))
}

fn buffer_size(text: &str) -> Result<u32, &'static str> {
    // The kernel wants a power of two, and whole pages of up to 64 KiB.
    let bytes = size(text, 64 << 10..=1 << 30).ok_or("give a size from 64KiB to 1GiB")?;
    Ok((bytes as u32).next_power_of_two())
}

fn capture_size(text: &str) -> Result<u64, &'static str> {
    size(text, 256 << 10..=u64::MAX).ok_or("give a size of 256KiB or more, such as 100MiB")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let parsed = humantime::parse_duration(text).ok().or_else(seconds);
    parsed
        .filter(|time| !time.is_zero() && *time <= LONGEST)
        .ok_or_else(|| "give a time above zero, such as 500ms, 30s or 5m".to_owned())
}

/// The options that say how to ask, on a node and in a fleet alike.
#[derive(Default)]
pub struct Manner {
    pub watch: bool,
    pub all_endpoints: bool,
    pub count: Option<u32>,
    pub interval: Option<Duration>,
    pub timeout: Option<Duration>,
}

impl Manner {
    pub fn question(self, topic: Topic, origin: Origin) -> Question {
        let interval = self.interval.unwrap_or(DEFAULT_INTERVAL);
        let effort = Effort {
            all_endpoints: self.all_endpoints,
            repeat: self.count.map(|count| (count, interval)),
            is_patient: self.timeout.is_none(),
        };
        let (method, usual_timeout) = match self.watch {
            true => (Method::Watch, WATCH_TIMEOUT),
            false => (Method::Probe(effort), PROBE_TIMEOUT),
        };
        let timeout = self.timeout.unwrap_or(usual_timeout);
        Question {
            topic,
            origin,
            method,
            timeout_ms: timeout.as_nanos().div_ceil(1_000_000) as u64,
            fleet_run: None,
        }
    }
}

impl TraceOptions {
    pub fn question(&self, topic: Topic) -> Question {
        let manner = Manner {
            watch: self.watch,
            all_endpoints: self.all_endpoints,
            count: self.count,
            interval: self.interval,
            timeout: None,
        };
        self.node.question(topic, manner)
    }

    pub async fn answer(&self, run: NodeRun, output: &Output) -> Result<ExitCode> {
        if self.dry_run {
            let closing = "A failure stops it early, after a few control probes.";
            return output.dry_run(&run.dry_run()?, closing);
        }
        match self.watch {
            true => self.node.watch(run, output).await,
            false => output.conclude(run.check(&self.node.settings(false)).await?),
        }
    }
}

impl NodeOptions {
    pub fn question(&self, topic: Topic, manner: Manner) -> Question {
        let origin = match &self.start {
            StartOptions {
                pod: Some(name), ..
            } => Origin::Pod(name.as_str().into()),
            StartOptions { pid: Some(pid), .. } => Origin::Process(*pid),
            StartOptions {
                netns: Some(name), ..
            } => Origin::Netns(name.as_str().into()),
            StartOptions { host: true, .. } => Origin::Host,
            _ => Origin::Anywhere,
        };
        Manner {
            timeout: self.tracing.timeout,
            ..manner
        }
        .question(topic, origin)
    }

    pub async fn watch(&self, run: NodeRun, output: &Output) -> Result<ExitCode> {
        let ready = format!(
            "watching {}, {}",
            run.what_is_watched()?,
            until(self.tracing.duration)
        );
        let (mut session, scope) = run.prepare_watch(&self.settings(true), Vec::new())?;
        let (mut board, mut on_functions) = (Board::new(output), session.on_functions.clone());
        let tell = move |news: News| {
            match news {
                News::Ready => {
                    on_functions
                        .take()
                        .inspect(|sentence| say_on_stderr(&sentence.to_string()));
                    say_on_stderr(&ready);
                }
                News::Met(finding) => return board.finding(finding),
                News::Table(rows) => board.show(rows),
            }
            true
        };
        watch(&mut session, scope, self.tracing.duration, tell).await?;
        output.conclude(session)
    }

    fn settings(&self, is_a_watch: bool) -> Settings {
        let defaults = Settings::default();
        Settings {
            limits: Limits {
                buffer_bytes: self.buffer,
                capture_bytes: is_a_watch.then(|| self.max_size.unwrap_or(DEFAULT_MAX_SIZE)),
            },
            depth: match is_a_watch && !self.tracing.deep {
                true => Depth::Tracepoints,
                false => Depth::Full,
            },
            read_only: self.tracing.read_only,
            functions: self.tracing.functions.globs(),
            write: self.write.clone(),
            redact: self.redact,
            ..defaults
        }
    }
}
