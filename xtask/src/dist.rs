//! One static file to copy onto a node.

use anyhow::{Result, ensure};
use object::Object;
use xshell::{Shell, cmd};

use crate::cargo;

const OUTPUT: &str = "target/dist/nettrace";

pub fn build(sh: &Shell) -> Result<()> {
    // Naming the target keeps the flag from build scripts and macros, which cannot be static.
    let target = cmd!(sh, "rustc --print host-tuple").read()?;
    let _flags = sh.push_env("RUSTFLAGS", "-Ctarget-feature=+crt-static");
    let arguments = [
        "build",
        "--release",
        "--locked",
        "--bin",
        "nettrace",
        "--target",
        &target,
    ];
    let built = cargo::executable(sh, &arguments)?;
    let contents = sh.read_binary_file(&built)?;
    let is_static = object::File::parse(&*contents)?
        .section_by_name(".interp")
        .is_none();
    ensure!(is_static, "{} needs a dynamic loader", built.display());
    sh.create_dir("target/dist")?;
    sh.copy_file(built, OUTPUT)?;
    println!("{OUTPUT}: static, {} KiB", contents.len() / 1024);
    Ok(())
}
