//! Runs libFuzzer on each target. What it learns stays in `target/fuzz` for the next run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::{cargo, system};

/// What cargo-fuzz would pass, less the sanitizers, which safe code has no use for.
const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
     -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
     -Cllvm-args=-sanitizer-coverage-trace-compares";
/// One large seed would otherwise take most of the time.
const OPTIONS: &str =
    "-timeout=10 -entropic_scale_per_exec_time=1 -verbosity=0 -print_funcs=0 -print_final_stats=1";

#[derive(Clone, Copy, ValueEnum)]
pub enum Parser {
    Btf,
    /// nftables' netlink messages and legacy tables, with the Services and walks that follow
    Rules,
    /// Links, routes, neighbours, IPsec, conntrack, ipsets and nftables' traces
    Netlink,
    /// Captures, with their analysis, joining, redaction and every rendering
    Capture,
    /// A node's tree of files: flags, YAML, logs and the CNI's cache
    Files,
    /// Headers, DNS answers, certificates and HTTP responses
    Packet,
    /// resolv.conf, the Corefile, files in /proc, and what kube-proxy and Cilium say
    Settings,
    /// Targets, pods' names, selectors, proxy variables and the fleet's protocol
    Cli,
    /// What `watch` takes
    Filter,
}

impl Parser {
    /// Compressed inputs to start from, besides those in `tracer-cli/fuzz/seeds`.
    fn recordings(self) -> Option<&'static str> {
        match self {
            Self::Rules => Some("tracer-node/src/netfilter/fixtures/*.gz"),
            Self::Capture => Some("tests/captures/*.gz"),
            _ => None,
        }
    }

    /// The code whose strings it looks for.
    fn sources(self) -> &'static [&'static str] {
        match self {
            Self::Btf => &["tracer-node/src/kernel/btf.rs"],
            Self::Rules => &["tracer-node/src/netfilter", "tracer-model/src/netfilter"],
            Self::Netlink => &[
                "tracer-node/src/survey",
                "tracer-node/src/netfilter/ipset.rs",
            ],
            Self::Capture => &["tracer-model/src", "tracer-report/src/redact"],
            Self::Files => &["tracer-node/src/kubernetes"],
            Self::Packet => &["tracer-node/src/probe"],
            Self::Settings => &[
                "tracer-model/src/resolver",
                "tracer-node/src/application",
                "tracer-node/src/cilium",
                "tracer-node/src/kubernetes/dns_server",
                "tracer-node/src/kubernetes/kube_proxy",
            ],
            Self::Filter => &["tracer-model/src/record/filter"],
            Self::Cli => &[
                "tracer-cli/src/fleet/api/proxy.rs",
                "tracer-cli/src/fleet/api/selection.rs",
                "tracer-cli/src/live/target",
                "tracer-cli/src/pod_name.rs",
            ],
        }
    }
}

pub fn run(sh: &Shell, parsers: &[Parser], seconds: u64) -> Result<()> {
    system::install(sh, &["g++"])?;
    let fuzzer = {
        let _flags = sh.push_env("RUSTFLAGS", COVERAGE);
        // With a target named, build scripts and macros do not get the flags.
        let arguments = "build --example fuzz --features fuzzing,libfuzzer-sys/link_libfuzzer --profile fuzz --target host-tuple";
        cargo::executable(sh, &Vec::from_iter(arguments.split(' ')))?
    };
    for parser in if parsers.is_empty() {
        Parser::value_variants()
    } else {
        parsers
    } {
        let value = parser.to_possible_value().context("a hidden parser")?;
        let name = value.get_name();
        let corpus = sh.create_dir(format!("target/fuzz/corpus/{name}"))?;
        if let Some(pattern) = parser.recordings() {
            unpack(sh, pattern, &corpus)?;
        }
        let seeds = Some(format!("tracer-cli/fuzz/seeds/{name}")).filter(|it| sh.path_exists(it));
        let words = format!("target/fuzz/{name}.dict");
        sh.write_file(&words, dictionary(sh, parser.sources())?)?;
        let limit = format!("-max_total_time={seconds}");
        cmd!(sh, "{fuzzer} {corpus} {seeds...} {limit} -dict={words} -artifact_prefix=target/fuzz/{name}-")
            .args(OPTIONS.split(' '))
            .env("NETTRACE_FUZZ", name)
            .env("RAYON_NUM_THREADS", "1")
            .run()?;
    }
    Ok(())
}

/// The captures of one run, whose names agree up to a dot, become one input.
fn unpack(sh: &Shell, pattern: &str, corpus: &Path) -> Result<()> {
    let mut inputs = BTreeMap::<&str, Vec<&str>>::new();
    let paths = cmd!(sh, "git ls-files {pattern}").read()?;
    for path in paths.lines() {
        let run = path
            .split('.')
            .next()
            .filter(|_| path.ends_with("capture.gz"));
        inputs.entry(run.unwrap_or(path)).or_default().push(path);
    }
    for (number, paths) in inputs.into_values().enumerate() {
        let unzipped = cmd!(sh, "gzip --decompress --stdout {paths...}").output()?;
        sh.write_file(corpus.join(number.to_string()), unzipped.stdout)?;
    }
    Ok(())
}

/// Without a sanitizer, libFuzzer does not see what strings are compared with.
fn dictionary(sh: &Shell, sources: &[&str]) -> Result<String> {
    let pattern = r#""[] !#-[^-~]{1,64}""#;
    let strings = cmd!(sh, "git grep -hIoE {pattern} {sources...}");
    let strings = strings.env("LC_ALL", "C").read()?;
    Ok(Vec::from_iter(BTreeSet::from_iter(strings.lines())).join("\n"))
}
