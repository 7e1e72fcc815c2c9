//! Runs the benchmarks of `docs/performance.md`.

use anyhow::Result;
use clap::ValueEnum;
use xshell::Shell;

use crate::{cargo, guest, system, testing};

/// Has the cluster run its benchmark in place of its tests.
const CLUSTER_VARIABLE: &str = "NETTRACE_CLUSTER_BENCH";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// The cost to each packet, and of starting and stopping, in counted instructions
    Overhead,
    /// Time to a verdict, iperf3's throughput, and a traced query's delay
    Speed,
    /// A node with 5,000 Services, 250 pods and 100,000 conntrack entries
    Scale,
    /// A node with 1,000 pods, against one with 100
    Pods,
    /// A node with 50,000 routes and 100,000 ipset members
    Routes,
    /// A watch of 20,000 exchanges a second
    Flood,
    /// `watch` with 20,000 new connections a second, and amid floods of a million flows
    Watch,
    /// Joining the captures of up to 2,000 nodes
    Join,
    /// `fleet check` of 500 Services, on real Kubernetes
    Check,
    /// `fleet check` of up to 1,000 nodes and 5,000 Services, with simulated agents
    Fleet,
}

pub fn run(sh: &Shell, parts: &[Part], kernel: guest::Kernel, flood_seconds: u64) -> Result<()> {
    testing::prepare(sh)?;
    system::install(sh, &["iperf3", "time"])?;
    let arguments = [
        "build",
        "--release",
        "--package",
        "lab",
        "--example",
        "bench",
    ];
    let bench = cargo::executable(sh, &arguments)?;
    for part in if parts.is_empty() {
        Part::value_variants()
    } else {
        parts
    } {
        let mut words: Vec<_> = part
            .to_possible_value()
            .iter()
            .map(|value| value.get_name().to_owned())
            .collect();
        words.extend(matches!(part, Part::Flood | Part::Watch).then(|| flood_seconds.to_string()));
        println!("\n== {}", words[0]);
        match part {
            Part::Overhead => {
                words.insert(0, bench.display().to_string());
                guest::run_counting_instructions(sh, kernel, &words)?;
            }
            Part::Check => {
                let _only_the_bench = sh.push_env(CLUSTER_VARIABLE, "1");
                testing::cluster(sh)?;
            }
            _ => system::as_root(sh, &bench).args(words).quiet().run()?,
        }
    }
    Ok(())
}
