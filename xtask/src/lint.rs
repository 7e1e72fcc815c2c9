//! The checks that need no test run.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{ebpf, formatting, layers, system};

pub fn run(sh: &Shell) -> Result<()> {
    system::install(sh, &["cppcheck", "mypy", "shellcheck"])?;
    formatting::run(sh, &["--check"])?;
    layers::check(sh)?;
    cmd!(
        sh,
        "cargo clippy --workspace --exclude tracer-ebpf --all-targets --all-features -- -D warnings"
    )
    .run()?;
    ebpf::clippy(sh)?;
    let tools = system::from_conda_forge(sh, &["actionlint=1.7", "biome=2.4", "ruff"])?;
    let workflows = cmd!(sh, "git ls-files .github/workflows").read()?;
    cmd!(sh, "{tools}/actionlint")
        .args(workflows.lines())
        .run()?;
    let styles = cmd!(sh, "git ls-files *.css").read()?;
    cmd!(
        sh,
        "{tools}/biome check --error-on-warnings --indent-style=space"
    )
    .args(styles.lines())
    .run()?;
    let python = cmd!(sh, "git ls-files *.py").read()?;
    cmd!(sh, "{tools}/ruff check --no-cache")
        .args(python.lines())
        .run()?;
    cmd!(sh, "mypy --strict --cache-dir=/dev/null")
        .args(python.lines())
        .run()?;
    let c = cmd!(sh, "git ls-files *.c").read()?;
    cmd!(sh, "cppcheck --quiet --enable=style --error-exitcode=1")
        .args(c.lines())
        .run()?;
    let scripts = cmd!(sh, "git ls-files *.sh .ci/run").read()?;
    Ok(cmd!(sh, "shellcheck --external-sources")
        .args(scripts.lines())
        .run()?)
}
