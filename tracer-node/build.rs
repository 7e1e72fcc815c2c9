//! Compresses the eBPF object for embedding, and refuses one that is older than its sources.

use std::fs::{self, File};
use std::path::Path;
use std::{env, io};

use flate2::Compression;
use flate2::read::DeflateEncoder;

#[path = "ebpf/source_hash.rs"]
mod source_hash;

use source_hash::{HASH_FILE, SOURCES, source_hash};

const OBJECT: &str = "tracer-node/ebpf/programs.o";

fn main() -> io::Result<()> {
    let workspace = Path::new("..");
    for watched in SOURCES.iter().chain(&[HASH_FILE, OBJECT]) {
        println!(
            "cargo::rerun-if-changed={}",
            workspace.join(watched).display()
        );
    }
    if fs::read_to_string(workspace.join(HASH_FILE))?.trim() != source_hash(workspace)? {
        println!("cargo::error=the eBPF programs' sources changed: run `cargo xtask ebpf`");
    }
    let directory = env::var_os("OUT_DIR").expect("cargo sets it");
    io::copy(
        &mut DeflateEncoder::new(File::open(workspace.join(OBJECT))?, Compression::best()),
        &mut File::create(Path::new(&directory).join("programs.deflate"))?,
    )?;
    Ok(())
}
