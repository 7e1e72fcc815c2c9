//! Packages, and running things as root.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

/// Installs whichever of `packages` are missing. Without apt, it says what it expects to find.
pub fn install(sh: &Shell, packages: &[&str]) -> Result<()> {
    let format = "${db:Status-Status} ${Package}\n";
    let query = cmd!(sh, "dpkg-query --show --showformat {format} {packages...}");
    let Ok(known) = query.ignore_status().ignore_stderr().read() else {
        eprintln!(
            "This is not Debian: install your equivalents of {}",
            packages.join(", ")
        );
        return Ok(());
    };
    let installed: Vec<_> = known
        .lines()
        .filter_map(|line| line.strip_prefix("installed "))
        .collect();
    let missing: Vec<_> = packages
        .iter()
        .filter(|package| !installed.contains(package))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    update_package_lists(sh)?;
    let apt = as_root(sh, "apt-get").env("DEBIAN_FRONTEND", "noninteractive");
    let apt = apt
        .args(["install", "-qq", "--no-install-recommends"])
        .args(missing);
    apt.run().context("installing packages")
}

/// For programs that Debian lacks. Returns the directory that has them.
pub fn from_conda_forge(sh: &Shell, packages: &[&str]) -> Result<PathBuf> {
    let name = packages.join("+").replace('=', "-");
    let prefix = sh.current_dir().join("target/tools").join(name);
    if !prefix.join("bin").exists() {
        cmd!(
            sh,
            "micromamba create -qy -p {prefix} -c conda-forge {packages...}"
        )
        .run()
        .with_context(|| format!("installing {} needs micromamba", packages.join(" and ")))?;
    }
    Ok(prefix.join("bin"))
}

pub fn update_package_lists(sh: &Shell) -> Result<()> {
    // One unreachable third-party source fails the command, though Debian's lists did arrive.
    Ok(as_root(sh, "apt-get")
        .args(["update", "-qq"])
        .ignore_status()
        .run()?)
}

pub fn as_root(sh: &Shell, program: impl AsRef<OsStr>) -> Cmd<'_> {
    let program = program.as_ref();
    if std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0) {
        return cmd!(sh, "{program}");
    }
    cmd!(sh, "sudo --preserve-env {program}")
}
