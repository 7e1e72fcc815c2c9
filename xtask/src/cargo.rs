//! Builds a target and finds its executable, wherever Cargo is set to put it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

/// `arguments` are those of a Cargo command that builds exactly one executable.
pub fn executable(sh: &Shell, arguments: &[&str]) -> Result<PathBuf> {
    let messages = cmd!(
        sh,
        "cargo {arguments...} --message-format=json-render-diagnostics"
    )
    .read()?;
    let mut messages = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let path = messages.find_map(|message| message["executable"].as_str().map(PathBuf::from));
    path.context("Cargo built no executable")
}
