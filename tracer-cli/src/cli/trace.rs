//! The options that `dns` and `service` share, and the watch that either can run.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tracer_model::record::{Question, Scope, Subject, Target};
use tracer_node::kernel::Depth;
use tracer_node::survey::{Focus, Survey};

use super::output::{Output, say_on_stderr};
use crate::live::{Effort, Limits, Session, Settings, Start, watch};

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// As long as a resolver waits.
pub const WATCH_TIMEOUT: Duration = Duration::from_secs(5);
pub const DEFAULT_INTERVAL: Duration = Duration::from_millis(10);
const DEFAULT_MAX_SIZE: u64 = 256 << 20;
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
#[command(next_help_heading = "Where to start (by default, pods picked on this node)")]
#[group(multiple = false)]
struct StartOptions {
    /// From this pod
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pod: Option<String>,
    /// From this process's network namespace, with its resolv.conf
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
pub struct TraceOptions {
    #[command(flatten)]
    start: StartOptions,

    /// Probe every endpoint and port, not just the first 8
    #[arg(long, conflicts_with = "watch", help_heading = "Probing")]
    all_endpoints: bool,
    /// Repeat the probe this many times, to catch rare loss
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000), conflicts_with = "watch", help_heading = "Probing")]
    count: Option<u32>,
    /// The time between repeats [default: 10ms]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "count", help_heading = "Probing")]
    interval: Option<Duration>,
    /// How long a request may go unanswered [default: 2s, or 5s when watching]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Probing")]
    timeout: Option<Duration>,
    /// List the probes, and send none
    #[arg(long, conflicts_with_all = ["watch", "write"], help_heading = "Probing")]
    pub dry_run: bool,
    /// Never add a temporary nftables table; the deciding rule is then inferred
    #[arg(long, help_heading = "Probing")]
    read_only: bool,

    /// Send nothing and follow real traffic, until interrupted
    #[arg(long, help_heading = "Watching")]
    pub watch: bool,
    /// Stop watching after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "watch", help_heading = "Watching")]
    duration: Option<Duration>,
    /// Keep rule tracing and function probes on while watching, as a probe always does
    #[arg(long, help_heading = "Watching")]
    deep: bool,

    /// Room for events on their way out of the kernel [default: 8MiB]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size, requires = "watch", help_heading = "Watching")]
    buffer: Option<u32>,
    /// Keep the capture under this size, in FILE and the older FILE.1 [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = capture_size, requires_all = ["watch", "write"], help_heading = "Watching")]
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

impl TraceOptions {
    pub fn start(&self) -> Start {
        match &self.start {
            StartOptions {
                pod: Some(name), ..
            } => Start::Pod(name.clone()),
            StartOptions { pid: Some(pid), .. } => Start::Pid(*pid),
            StartOptions {
                netns: Some(name), ..
            } => Start::Netns(name.clone()),
            StartOptions { host: true, .. } => Start::Host,
            _ => Start::Anywhere,
        }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(if self.watch {
            WATCH_TIMEOUT
        } else {
            PROBE_TIMEOUT
        })
    }

    pub fn effort(&self) -> Effort {
        let repeat = self
            .count
            .map(|count| (count, self.interval.unwrap_or(DEFAULT_INTERVAL)));
        Effort {
            all_endpoints: self.all_endpoints,
            repeat,
        }
    }

    pub fn session(
        &self,
        subject: Subject,
        target: Option<String>,
        survey: Survey,
        focus: Focus,
    ) -> Result<Session> {
        let depth = if self.watch && !self.deep {
            Depth::Tracepoints
        } else {
            Depth::Full
        };
        let defaults = Limits::default();
        let settings = Settings {
            limits: Limits {
                buffer_bytes: self.buffer.unwrap_or(defaults.buffer_bytes),
                capture_bytes: self
                    .watch
                    .then(|| self.max_size.unwrap_or(DEFAULT_MAX_SIZE)),
            },
            depth,
            read_only: self.read_only,
            write: self.write.clone(),
            redact: self.redact,
            timeout: self.timeout(),
        };
        let timeout_ms = self.timeout().as_millis() as u64;
        Session::start(
            Question {
                subject,
                target,
                watch: self.watch,
                timeout_ms,
                fleet_run: None,
            },
            survey,
            focus,
            &settings,
        )
    }

    /// `label` names what is watched; `None` stands for DNS.
    pub async fn run_watch(
        &self,
        label: Option<String>,
        scope: Scope,
        survey: Survey,
        focus: Focus,
        output: &Output,
    ) -> Result<ExitCode> {
        let source = self.start().named(&survey, &focus)?;
        let from = source
            .as_ref()
            .map(|source| format!(" from {}", source.name))
            .unwrap_or_default();
        let until = self.duration.map_or("until Ctrl-C".to_owned(), |time| {
            format!("for {}", humantime::format_duration(time))
        });
        let ready = format!(
            "watching {}{from} on {}, {until}",
            label.as_deref().unwrap_or("DNS"),
            survey.node.name()
        );
        let subject = if scope.targets == Target::ANY_DNS {
            Subject::Dns
        } else {
            Subject::Service
        };
        let scope = Scope {
            origins: source.map(|source| vec![source.netns.id]),
            ..scope
        };

        let mut session = self.session(subject, label, survey, focus)?;
        watch(
            &mut session,
            scope,
            self.duration,
            || say_on_stderr(&ready),
            |finding| output.finding(finding),
        )
        .await?;
        output.conclude(session)
    }
}
