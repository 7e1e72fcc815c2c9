//! The checks that need no test run.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::dist::cluster_files;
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
    chart(sh)?;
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

/// As it is in the repository and in a release, with each of its templates in use.
fn chart(sh: &Shell) -> Result<()> {
    let helm = system::from_conda_forge(sh, &["kubernetes-helm=4"])?.join("helm");
    let (directory, image) = (sh.create_temp_dir()?, "registry.test:5000/nettrace:1.0");
    let packaged = directory.path().join("nettrace.tgz");
    cluster_files::chart(sh, Some(image), &packaged)?;
    let values = "openshift=true,monitor.enabled=true,\
                  rbac.installers[0].kind=Group,rbac.installers[0].name=team";
    cmd!(
        sh,
        "{helm} lint --strict --quiet deploy {packaged} --set {values}"
    )
    .run()?;
    let manifest = cmd!(sh, "{helm} template {packaged}").read()?;
    ensure!(
        manifest.contains(image),
        "the packaged chart lacks its image"
    );
    Ok(())
}
