//! Runs libFuzzer on each parser. What it learns stays in `target/fuzz` for the next run.

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::{cargo, system};

/// What cargo-fuzz would pass, less the sanitizers, which safe code has no use for.
const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
     -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
     -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(Clone, Copy, ValueEnum)]
pub enum Parser {
    Btf,
    /// nftables' netlink messages and legacy tables, with the Services and walks that follow
    Rules,
    /// Records, with their analysis and every rendering
    Capture,
    Packet,
    /// The TARGET of `nettrace service`
    Target,
    /// resolv.conf, the Corefile and kube-proxy's metrics
    Settings,
}

impl Parser {
    /// Compressed inputs to start from.
    fn seeds(self) -> Option<&'static str> {
        match self {
            Self::Rules => Some("tracer-node/src/netfilter/fixtures/*.gz"),
            Self::Capture => Some("tests/captures/*.gz"),
            _ => None,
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
        if let Some(pattern) = parser.seeds() {
            for (number, seed) in cmd!(sh, "git ls-files {pattern}")
                .read()?
                .lines()
                .enumerate()
            {
                let bytes = cmd!(sh, "gzip --decompress --stdout {seed}")
                    .output()?
                    .stdout;
                sh.write_file(corpus.join(number.to_string()), bytes)?;
            }
        }
        let limit = format!("-max_total_time={seconds}");
        cmd!(sh, "{fuzzer} {corpus} {limit} -timeout=10 -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix=target/fuzz/{name}-")
            .env("NETTRACE_FUZZ", name)
            .run()?;
    }
    Ok(())
}
