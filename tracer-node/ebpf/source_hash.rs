//! Ties the committed eBPF object to its sources. Shared by the build script and the xtask.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

/// The crates that the object is built from, relative to the workspace.
pub const SOURCES: [&str; 2] = ["tracer-common", "tracer-ebpf"];
pub const HASH_FILE: &str = "tracer-node/ebpf/sources.sha256";

pub fn source_hash(workspace: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    for source in SOURCES {
        files.push(workspace.join(source).join("Cargo.toml"));
        collect(&workspace.join(source).join("src"), &mut files)?;
    }
    files.sort();
    let mut hash = Sha256::new();
    for file in files {
        // A checkout may have changed the line endings.
        hash.update(fs::read_to_string(file)?.replace("\r\n", "\n"));
    }
    Ok(hash
        .finalize()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect())
}

fn collect(directory: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in directory.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            collect(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(())
}
