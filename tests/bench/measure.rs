//! Time and memory of other processes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lab::host::Host;
use lab::nettrace::Run;
use lab::report::Report;
use lab::sandbox::NETTRACE;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A line of `/proc/PID/status`, such as `VmHWM`.
pub fn mebibytes(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kibibytes = line
        .and_then(|line| line.split_whitespace().nth(1))
        .context("no such field")?;
    Ok(kibibytes.parse::<f64>()? / 1024.0)
}

/// Of all that have ended and been waited for.
pub fn cpu_seconds_of_children() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

/// One whole run of nettrace: its report, seconds, and peak MiB.
pub fn run_to_the_end(host: &Host, arguments: &[String]) -> Result<(Report, f64, f64)> {
    let mut command = Command::new("/usr/bin/time");
    command
        .args(["--quiet", "--format=%M", NETTRACE, "--json"])
        .args(arguments);
    let (output, seconds) = host.enter(move || {
        let start = Instant::now();
        Ok((command.output()?, start.elapsed().as_secs_f64()))
    })?;
    let (stdout, stderr) = (
        String::from_utf8(output.stdout)?,
        String::from_utf8(output.stderr)?,
    );
    let kibibytes: f64 = stderr
        .lines()
        .last()
        .unwrap_or_default()
        .parse()
        .context(stderr.clone())?;
    let report = Report::of(&Run {
        code: output.status.code(),
        stdout,
        stderr,
    })?;
    Ok((report, seconds, kibibytes / 1024.0))
}

/// A tracer that has said that it is ready.
pub struct Tracer {
    child: Child,
    _stderr: BufReader<ChildStderr>,
    pub ready_seconds: f64,
}

/// The name of each, and its command line.
pub const TRACERS: [(&str, &str); 5] = [
    ("tcpdump", "tcpdump -Z root -n -w /dev/null -i any port 53"),
    ("monitor", "nettrace agent monitor --address 127.0.0.1"),
    ("watch", "nettrace watch"),
    ("dns --watch", "nettrace dns --watch"),
    ("dns --watch --deep", "nettrace dns --watch --deep"),
];

impl Tracer {
    pub fn start(node: &Host, line: &str) -> Result<Self> {
        let mut words = line
            .split(' ')
            .map(|word| if word == "nettrace" { NETTRACE } else { word });
        let mut command = Command::new(words.next().context("an empty command")?);
        command
            .args(words)
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let (start, mut child) = node.enter(move || Ok((Instant::now(), command.spawn()?)))?;
        let (mut stderr, mut said) = (
            BufReader::new(child.stderr.take().context("no stderr")?),
            String::new(),
        );
        while !said.contains("watching") && !said.contains("listening") {
            ensure!(
                stderr.read_line(&mut said)? > 0,
                "`{line}` did not start: {said}"
            );
        }
        Ok(Self {
            child,
            _stderr: stderr,
            ready_seconds: start.elapsed().as_secs_f64(),
        })
    }

    /// The seconds that it took to go, and its peak MiB.
    pub fn stop(mut self) -> Result<(f64, f64)> {
        let (peak, start) = (mebibytes(self.child.id(), "VmHWM")?, Instant::now());
        kill(Pid::from_raw(self.child.id().try_into()?), Signal::SIGINT)?;
        self.child.wait()?;
        Ok((start.elapsed().as_secs_f64(), peak))
    }
}
