//! Runs nettrace, and keeps its last answer for the test's failure message.

use std::fs;
use std::process::{Command, Output};
use std::sync::Mutex;

use anyhow::{Result, ensure};
use lab::judge::CAPTURE;
use lab::nettrace::Run;
use lab::report::Report;
use lab::sandbox::NETTRACE;

use crate::artifacts;
use crate::fleet::CAPTURES;
use crate::setup::machine::Machine;

/// The command line, and what it printed.
static LAST: Mutex<Option<(String, String)>> = Mutex::new(None);

/// `arguments` are plain words.
pub fn ask(machine: &Machine, arguments: &str) -> Result<Report> {
    let mut command = machine.command();
    command
        .arg(NETTRACE)
        .args(arguments.split(' '))
        .arg("--json");
    if arguments != "doctor" {
        command.args(["--write", CAPTURE]);
    }
    ask_with(command, &format!("{}# nettrace {arguments}", machine.name))
}

/// `command` runs nettrace with `--json`.
pub fn ask_with(mut command: Command, description: &str) -> Result<Report> {
    let _ = fs::remove_file(CAPTURE);
    let Output {
        status,
        stdout,
        stderr,
    } = command.output()?;
    let run = Run {
        code: status.code(),
        stdout: String::from_utf8(stdout)?,
        stderr: String::from_utf8(stderr)?,
    };
    remember(description, &run);
    Report::of(&run)
}

pub fn remember(description: &str, run: &Run) {
    if let Ok(mut last) = LAST.lock() {
        *last = Some((
            description.to_owned(),
            format!("{}{}", run.stderr, run.stdout),
        ));
    }
}

/// Saves the last answer under the test's name, and returns it as a person would have seen it.
pub fn take_last_answer(test: &str) -> Result<String> {
    let Some((description, output)) = LAST.lock().ok().and_then(|mut last| last.take()) else {
        return Ok(String::new());
    };
    let path = artifacts::path(&test.replace("::", "-").replace('/', "-"));
    fs::write(path.with_extension("json"), &output)?;
    for capture in fs::read_dir(CAPTURES).into_iter().flatten().flatten() {
        fs::copy(capture.path(), path.with_extension(capture.file_name()))?;
    }
    let _ = fs::remove_dir_all(CAPTURES);
    let capture = path.with_extension("capture");
    if fs::copy(CAPTURE, &capture).is_err() {
        return Ok(format!("{description}\n{output}"));
    }
    let replay = Command::new(NETTRACE)
        .arg("replay")
        .arg(&capture)
        .output()?;
    let text = String::from_utf8_lossy(&replay.stdout);
    Ok(format!(
        "{description}\n{text}(nettrace replay {})",
        capture.display()
    ))
}

pub fn expect_healthy(report: &Report) -> Result<()> {
    let causes = report.column("findings", "cause");
    ensure!(
        causes.is_empty(),
        "a healthy cluster has the findings {causes:?}"
    );
    report.has("status", "healthy").map(drop)
}

/// `cause` comes first, and nothing else is proven.
pub fn expect_broken(report: &Report, cause: &str) -> Result<()> {
    report
        .has("findings.0.cause", cause)?
        .has("status", "broken")?;
    for finding in report.list("findings") {
        let other = &finding["cause"];
        ensure!(
            other == cause || finding["confidence"] != "proven",
            "one fault, but {other} is proven too"
        );
    }
    Ok(())
}
