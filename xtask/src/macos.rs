//! Checks, with no Mac, that nothing outside `platform` needs Linux.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::toolchain;

const TARGET: &str = "aarch64-apple-darwin";

pub fn check(sh: &Shell) -> Result<()> {
    let _std = toolchain::provide_std(sh, TARGET)?;
    // Nothing is linked, so the C in dependencies, which needs Apple's SDK, can go uncompiled.
    let _tools = ["CC", "AR"].map(|tool| sh.push_env(format!("{tool}_{TARGET}"), "true"));
    Ok(cmd!(sh, "cargo check --bin nettrace --target {TARGET}").run()?)
}
