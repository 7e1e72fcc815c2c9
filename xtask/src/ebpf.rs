//! Builds the eBPF object, which is committed so that users need only stable Rust.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use object::{Object, ObjectSection, SectionKind};
use xshell::{Cmd, Shell, cmd};

use crate::toolchain::install_rust_src;

#[path = "../../tracer-node/ebpf/source_hash.rs"]
mod source_hash;

use source_hash::{HASH_FILE, source_hash};

const OBJECT: &str = "tracer-node/ebpf/programs.o";
/// The last version that links against rustc's own LLVM.
const LINKER_VERSION: &str = "0.10.3";
/// The programs take register offsets from the loader, so this choice does not reach the object.
const RUSTFLAGS: &str = r#"--cfg=bpf_target_arch="x86_64""#;

/// Rebuilds the committed object and its hash.
pub fn build(sh: &Shell) -> Result<()> {
    sh.copy_file(compile(sh)?, workspace().join(OBJECT))?;
    sh.write_file(
        workspace().join(HASH_FILE),
        source_hash(workspace())? + "\n",
    )?;
    Ok(())
}

/// Fails unless the committed object is what its sources give.
pub fn check(sh: &Shell) -> Result<()> {
    let committed = loaded_sections(&sh.read_binary_file(workspace().join(OBJECT))?)?;
    let rebuilt = loaded_sections(&sh.read_binary_file(compile(sh)?)?)?;
    let hash = sh.read_file(workspace().join(HASH_FILE))?;
    ensure!(
        committed == rebuilt && hash.trim() == source_hash(workspace())?,
        "{OBJECT} is not what this toolchain builds from the sources: run `cargo xtask ebpf`"
    );
    println!("{OBJECT} matches its sources");
    Ok(())
}

pub fn clippy(sh: &Shell) -> Result<()> {
    install_rust_src(sh)?;
    Ok(cargo(sh, "clippy").args(["--", "-D", "warnings"]).run()?)
}

fn compile(sh: &Shell) -> Result<PathBuf> {
    install_rust_src(sh)?;
    let linker = cmd!(sh, "bpf-linker --version")
        .quiet()
        .ignore_stderr()
        .read();
    if !linker.is_ok_and(|version| version.contains(LINKER_VERSION)) {
        cmd!(sh, "cargo install bpf-linker@{LINKER_VERSION} --locked").run()?;
    }
    cargo(sh, "build").run()?;
    Ok(workspace().join("target/bpf/bpfel-unknown-none/ebpf/libtracer_ebpf.so"))
}

fn cargo<'a>(sh: &'a Shell, command: &str) -> Cmd<'a> {
    let (manifest, target) = (
        workspace().join("Cargo.toml"),
        workspace().join("target/bpf"),
    );
    cmd!(
        sh,
        "cargo {command} --manifest-path {manifest} --target-dir {target} -p tracer-ebpf"
    )
    .args([
        "--profile",
        "ebpf",
        "--target",
        "bpfel-unknown-none",
        "-Zbuild-std=core",
    ])
    .env("RUSTC_BOOTSTRAP", "1")
    .env("RUSTFLAGS", RUSTFLAGS)
}

/// What the kernel is given. Symbol names are left out: they hash the toolchain's location.
fn loaded_sections(elf: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
    object::File::parse(elf)?
        .sections()
        .filter(|section| section.kind() != SectionKind::Metadata)
        .map(|section| Ok((section.name()?.to_owned(), section.data()?.to_owned())))
        .collect()
}

fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}
