//! rustfmt, on the causes too: a macro declares their modules, so `cargo fmt` does not find them.

use anyhow::Result;
use xshell::{Shell, cmd};

pub fn run(sh: &Shell, options: &[&str]) -> Result<()> {
    cmd!(sh, "cargo fmt --all {options...}").run()?;
    let causes = sh.read_dir("tracer-diagnose/src/causes")?;
    let rustfmt = cmd!(sh, "rustfmt --edition 2024 {options...} {causes...}");
    Ok(rustfmt.quiet().run()?)
}
