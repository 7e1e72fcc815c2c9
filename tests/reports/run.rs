//! Runs the programs that need no lab.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use lab::sandbox::{self, NETTRACE};

pub fn replay(captures: &[impl AsRef<Path>], options: &[&dyn AsRef<OsStr>]) -> Result<String> {
    let mut command =
        Command::new(sandbox::task().map_or_else(sandbox::binary_under_test, |_| NETTRACE.into()));
    command
        .arg("replay")
        .args(captures.iter().map(AsRef::as_ref))
        .args(options);
    let output = command.env("CLICOLOR_FORCE", "1").output()?;
    ensure!(
        matches!(output.status.code(), Some(0 | 1 | 3)),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

pub fn last_json(lines: &str) -> Result<serde_json::Value> {
    Ok(serde_json::from_str(
        lines.lines().last().context("no output")?,
    )?)
}

pub fn stdout(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("starting {command:?}"))?;
    ensure!(
        output.status.success(),
        "{:?} failed: {}",
        command.get_program(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// The `fields` of each frame, as Wireshark reads them.
pub fn tshark(file: impl AsRef<Path>, fields: &[&str]) -> Result<Vec<Vec<String>>> {
    let mut command = Command::new("tshark");
    command.args(["-n", "-Tfields", "-r"]).arg(file.as_ref());
    let lines = stdout(command.args(fields.iter().map(|field| format!("-e{field}"))))?;
    Ok(lines
        .lines()
        .map(|line| line.split('\t').map(str::to_owned).collect())
        .collect())
}
