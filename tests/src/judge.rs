//! The checks that every diagnosis goes through, whatever the scenario.

use std::os::unix::fs::chown;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::cluster::Lab;
use crate::machine::{is_guest, is_old_guest};
use crate::nettrace::{NOBODY, Nettrace, Run};
use crate::question::Question;
use crate::report::Report;
use crate::sandbox;
use crate::state::State;

pub const CAPTURE: &str = "/run/lab/capture";
const WIDTH: usize = 100;

impl Lab {
    /// Puts `question` to a client and to nettrace, and holds both to the scenario's expectation.
    pub fn diagnose(&self, question: &Question) -> Result<Report> {
        match self.expectation.is_healthy() {
            true => question.wait_until_it_works()?,
            false => ensure!(
                !question.works(),
                "the fault did not stop an ordinary client"
            ),
        }
        let report = self.observe(question)?;
        self.expectation.check(&report)?;
        if question.traces() && question.needs_a_journey {
            ensure!(
                !report.list("exchanges").is_empty(),
                "no journey backs the verdict"
            );
        }
        self.try_fix(question, &report)?;
        Ok(report)
    }

    /// Holds a run that the scenario made itself, with `--write CAPTURE`, to the expectation.
    pub fn judge_finished(&self, report: &Report) -> Result<()> {
        self.check_replay(report)?;
        self.expectation.check(report)
    }

    /// Runs nettrace, and checks only what holds whatever the verdict.
    pub fn observe(&self, question: &Question) -> Result<Report> {
        let watching = question.has_option("--watch");
        let full_guest = is_guest() && !is_old_guest() && !question.kernel_is_restricted;
        let frozen = full_guest || question.has_option("--read-only");
        let before = State::of(self, frozen)?;
        let saving = if question.traces() {
            format!("--write {CAPTURE}")
        } else {
            String::new()
        };
        let nettrace = Nettrace::on(
            &self.node,
            &format!("{} --json {saving}", question.arguments()),
        );
        let run = if watching {
            let watcher = nettrace.watch()?;
            question.works();
            watcher.finish(question.stop_signal)?
        } else {
            nettrace.run()?
        };
        eprint!("{}", run.stderr);
        let report = Report::of(&run)?;
        keep("json", run.stdout.as_bytes())?;
        if question.traces() {
            self.check_replay(&report)?;
        } else {
            print!("{}", run.stdout);
        }
        State::of(self, frozen)?.ensure_same_as(&before)?;
        if full_guest && question.traces() && (!watching || question.has_option("--deep")) {
            report.has("visibility.function_probes", true)?;
            report.has("visibility.rule_trace", "function-probes")?;
        }
        Ok(report)
    }

    /// Replays the last capture as a user without privileges, on another machine.
    pub fn replay(&self, options: &str) -> Result<Run> {
        chown(CAPTURE, Some(NOBODY), None).context("nettrace wrote no capture")?;
        Nettrace::on(&self.outside, &format!("replay {CAPTURE} {options}"))
            .as_nobody()
            .run()
    }

    pub fn check_replay(&self, live: &Report) -> Result<()> {
        keep(
            "capture",
            &fs::read(CAPTURE).context("nettrace wrote no capture")?,
        )?;
        let text = self.replay("")?;
        print!("{}{}", text.stdout, text.stderr);
        check_text(&text.stdout, live)?;
        // Replay does not depend on the kernel, and a guest has no time to spare.
        if !is_guest() {
            let replayed = Report::of(&self.replay("--json")?)?;
            ensure!(
                replayed == *live,
                "the replayed report differs from the live one"
            );
        }
        Ok(())
    }

    fn try_fix(&self, question: &Question, report: &Report) -> Result<()> {
        let run_all = |commands: &[&str]| {
            commands.iter().try_for_each(|command| {
                println!("{}# {command}", self.node.hostname);
                self.node.shell(command).map(drop)
            })
        };
        let commands = report.strings("findings.0.fix.commands");
        if commands.is_empty() {
            return Ok(());
        }
        run_all(&commands)?;
        question
            .wait_until_it_works()
            .context("the printed fix did not help")?;
        if question.fix_is_reversible {
            run_all(&report.strings("findings.0.fix.undo"))?;
            ensure!(
                !question.works(),
                "the printed undo did not bring the fault back"
            );
        }
        Ok(())
    }
}

/// Checks text that went to a pipe. A command may be too long, since wrapping would break it.
pub(crate) fn check_text(text: &str, report: &Report) -> Result<()> {
    ensure!(!text.trim().is_empty(), "the text report is empty");
    let control = text
        .chars()
        .find(|&character| character.is_control() && character != '\n');
    ensure!(
        control.is_none(),
        "the text holds the control character {control:?}"
    );
    let cause = report.text("findings.0.cause");
    ensure!(text.contains(cause), "the text does not name {cause}");
    let commands =
        ["commands", "undo"].map(|list| report.strings(&format!("findings.0.fix.{list}")));
    for line in text.lines().filter(|line| line.chars().count() > WIDTH) {
        let is_command = commands
            .iter()
            .flatten()
            .any(|command| line.ends_with(command));
        ensure!(
            is_command,
            "this line is wider than {WIDTH} columns: {line}"
        );
    }
    Ok(())
}

/// Saves a run's file where `NETTRACE_LAB_KEEP` says, for debugging and for recorded fixtures.
pub(crate) fn keep(extension: &str, contents: &[u8]) -> Result<()> {
    let (Some(directory), Some(task)) = (env::var_os("NETTRACE_LAB_KEEP"), sandbox::task()) else {
        return Ok(());
    };
    fs::create_dir_all(&directory)?;
    let name = task.replace("::", "-").replace('/', "-");
    Ok(fs::write(
        Path::new(&directory).join(name).with_extension(extension),
        contents,
    )?)
}
