//! Refuses to embed an eBPF object that is older than its sources, and makes `--redact`'s word list.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs, io};

#[path = "build/english.rs"]
mod english;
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
        println!("cargo::error=the probes' sources changed: run `cargo xtask ebpf`");
    }

    println!("cargo::rerun-if-changed=src");
    let mut words = BTreeSet::new();
    english::gather(Path::new("src"), &mut words)?;
    let directory = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(
        Path::new(&directory).join("english.txt"),
        Vec::from_iter(words).join("\n"),
    )
}
