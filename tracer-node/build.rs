//! Refuses to embed an eBPF object that is older than its sources.

use std::path::Path;
use std::{fs, io};

#[path = "ebpf/source_hash.rs"]
mod source_hash;

use source_hash::{HASH_FILE, SOURCES, source_hash};

fn main() -> io::Result<()> {
    let workspace = Path::new("..");
    for watched in SOURCES.iter().chain(&[HASH_FILE]) {
        println!(
            "cargo::rerun-if-changed={}",
            workspace.join(watched).display()
        );
    }
    if fs::read_to_string(workspace.join(HASH_FILE))?.trim() != source_hash(workspace)? {
        println!("cargo::error=the eBPF programs' sources changed: run `cargo xtask ebpf`");
    }
    Ok(())
}
