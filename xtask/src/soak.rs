//! Runs the soak of `docs/testing.md`.

use anyhow::Result;
use xshell::Shell;

use crate::{cargo, system, testing};

pub fn run(sh: &Shell, seed: u64, seconds: u64) -> Result<()> {
    testing::prepare(sh)?;
    let soak = cargo::executable(sh, &["build", "--package", "lab", "--example", "soak"])?;
    let captures = sh.current_dir().join(format!("target/soak/{seed}"));
    let command = system::as_root(sh, soak).args([seed.to_string(), seconds.to_string()]);
    Ok(command.arg(captures).quiet().run()?)
}
