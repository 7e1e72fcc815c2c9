//! What the last run left for debugging: the daemons' logs, and each test's report and capture.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::setup::tools::cache;

pub fn path(name: &str) -> PathBuf {
    cache().join("last-run").join(name)
}

pub fn clear() -> Result<()> {
    let _ = fs::remove_dir_all(path(""));
    Ok(fs::create_dir_all(path(""))?)
}
