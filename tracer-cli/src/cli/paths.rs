//! Checks the files that a run will write before it starts, so that no long watch is in vain.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ArgMatches;
use nix::sys::statvfs::{Statvfs, statvfs};
use nix::unistd::{AccessFlags, access};
use tracer_model::capture::{older_file, refuse_a_capture};

/// Every command gives its options these ids.
const READ: &str = "files";
const WATCH: &str = "watch";
const WRITTEN_AS_IT_RUNS: &str = "write";
const WRITTEN_AT_THE_END: [&str; 2] = ["html", "pcapng"];

#[derive(PartialEq)]
enum Identity {
    File { device: u64, inode: u64 },
    Planned(PathBuf),
}

pub fn check(matches: &ArgMatches) -> Result<()> {
    if let Some((_, inner)) = matches.subcommand() {
        return check(inner);
    }
    let paths = |id: &str| {
        matches
            .try_get_many::<PathBuf>(id)
            .ok()
            .flatten()
            .into_iter()
            .flatten()
    };
    let mut taken: Vec<_> = paths(READ).filter_map(|path| identity(path)).collect();
    if matches!(matches.try_get_one(WATCH), Ok(Some(true))) {
        taken.extend(paths(WRITTEN_AS_IT_RUNS).filter_map(|path| identity(&older_file(path))));
    }
    let at_the_end = || WRITTEN_AT_THE_END.into_iter().flat_map(paths);
    for path in paths(WRITTEN_AS_IT_RUNS).chain(at_the_end()) {
        let Some(identity) = identity(path) else {
            continue;
        };
        ensure!(
            !taken.contains(&identity),
            "{} is named twice, and would be overwritten",
            path.display()
        );
        taken.push(identity);
    }
    // A command that reads captures is no live run, and saves its copies last.
    let is_replay = paths(READ).next().is_some();
    let copies = paths(WRITTEN_AS_IT_RUNS).filter(|path| is_replay && !path.is_dir());
    at_the_end().chain(copies).try_for_each(|path| {
        writable(path).with_context(|| format!("cannot create {}", path.display()))
    })
}

/// `None` for a device, which any number of outputs can share, or for a path to nowhere.
fn identity(path: &Path) -> Option<Identity> {
    match path.metadata() {
        Ok(file) => file.is_file().then(|| Identity::File {
            device: file.dev(),
            inode: file.ino(),
        }),
        Err(_) => Some(Identity::Planned(
            directory(path).canonicalize().ok()?.join(path.file_name()?),
        )),
    }
}

fn writable(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "it is a directory");
    refuse_a_capture(path)?;
    let changed = if path.exists() { path } else { directory(path) };
    access(changed, AccessFlags::W_OK).map_err(io::Error::from)?;
    // A file that is there has room of its own, and what is no disk reports no blocks at all.
    let is_full = |disk: Statvfs| disk.blocks() > 0 && disk.blocks_free() == 0;
    let has_room = path
        .metadata()
        .is_ok_and(|file| !file.is_file() || file.len() > 0);
    ensure!(
        has_room || !statvfs(changed).is_ok_and(is_full),
        io::Error::from_raw_os_error(libc::ENOSPC)
    );
    Ok(())
}

fn directory(path: &Path) -> &Path {
    let parent = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}
