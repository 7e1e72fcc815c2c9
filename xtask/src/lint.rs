//! The checks that need no test run.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{ebpf, system};

pub fn run(sh: &Shell) -> Result<()> {
    system::install(sh, &["shellcheck"])?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(
        sh,
        "cargo clippy --workspace --exclude tracer-ebpf --all-targets -- -D warnings"
    )
    .run()?;
    ebpf::clippy(sh)?;
    let scripts = cmd!(sh, "git ls-files *.sh .ci/run").read()?;
    Ok(cmd!(sh, "shellcheck --external-sources")
        .args(scripts.lines())
        .run()?)
}
