//! Lets this machine's Rust build for other targets.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{PushEnv, Shell, cmd};

/// Makes `std` available for `target`, for as long as the result is held.
///
/// Where rustup cannot fetch it, Cargo compiles it from its sources.
pub fn provide_std<'a>(sh: &'a Shell, target: &str) -> Result<Vec<PushEnv<'a>>> {
    let libraries = cmd!(sh, "rustc --print target-libdir --target {target}").read()?;
    let add = cmd!(sh, "rustup target add {target}").ignore_stderr();
    if Path::new(&libraries).exists() || add.run().is_ok() {
        return Ok(Vec::new());
    }
    install_rust_src(sh)?;
    Ok(vec![
        sh.push_env("RUSTC_BOOTSTRAP", "1"),
        sh.push_env("CARGO_UNSTABLE_BUILD_STD", "std"),
    ])
}

/// For targets that have no prebuilt `core`, such as BPF.
pub fn install_rust_src(sh: &Shell) -> Result<()> {
    let link = Path::new(&cmd!(sh, "rustc --print sysroot").read()?).join("lib/rustlib/src");
    if link.join("rust/library").exists() || cmd!(sh, "rustup component add rust-src").run().is_ok()
    {
        return Ok(());
    }
    let rustc = cmd!(sh, "rustc --version").read()?;
    let version = rustc
        .split(' ')
        .nth(1)
        .context("rustc printed no version")?;
    let prefix = link.with_file_name("conda-rust-src");
    cmd!(
        sh,
        "micromamba create -qy -p {prefix} -c conda-forge --no-deps rust-src={version}"
    )
    .run()
    .context("neither rustup nor micromamba could install rust-src")?;
    Ok(std::os::unix::fs::symlink(
        prefix.join("lib/rustlib/src"),
        link,
    )?)
}
