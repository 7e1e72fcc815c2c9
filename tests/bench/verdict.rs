//! What it costs to reach a verdict, which must be the right one.

use std::fmt;

use anyhow::Result;
use lab::cluster::Lab;
use lab::report::Report;

use crate::measure::{cpu_seconds_of_children, median, run_to_the_end};

const RUNS: usize = 5;

/// The median time and the peak RSS of several runs. It prints as a table's cell.
pub struct Cost {
    pub seconds: f64,
    /// The mean, which other work on the machine changes less.
    pub cpu_seconds: f64,
    mebibytes: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:.2} s, {:.0} MiB",
            self.seconds, self.mebibytes
        )
    }
}

/// With no `cause`, the node must be found healthy.
pub fn time_verdict(lab: &Lab, arguments: &[&str], cause: Option<&str>) -> Result<Cost> {
    time_report(lab, arguments, |report| match cause {
        Some(cause) => report.has("findings.0.cause", cause).map(drop),
        None => report.has("status", "healthy").map(drop),
    })
}

pub fn time_report(
    lab: &Lab,
    arguments: &[&str],
    check: impl Fn(&Report) -> Result<()>,
) -> Result<Cost> {
    let (mut times, mut peak) = (Vec::new(), 0f64);
    let arguments: Vec<_> = arguments.iter().map(|word| word.to_string()).collect();
    let cpu_before = cpu_seconds_of_children()?;
    for _ in 0..RUNS {
        let (report, seconds, mebibytes) = run_to_the_end(&lab.node, &arguments)?;
        check(&report)?;
        times.push(seconds);
        peak = peak.max(mebibytes);
    }
    Ok(Cost {
        seconds: median(times),
        cpu_seconds: (cpu_seconds_of_children()? - cpu_before) / RUNS as f64,
        mebibytes: peak,
    })
}
