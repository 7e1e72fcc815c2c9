//! A run that is cut short ends with its report.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Result, ensure};
use lab::cluster::Lab;
use lab::judge::CAPTURE;
use lab::nettrace::{Nettrace, Run};
use lab::report::Report;
use lab::scenario::Scenario;
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;

use crate::overload::end;
use crate::probing::start_repeating;
use crate::turmoil::capture_mentions;

const PAGE: &str = "/run/lab/page.html";

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = [
        Scenario::custom(terminal_hangs_up),
        Scenario::custom(watch_under_nohup_outlives_a_hang_up),
        Scenario::custom(repeats_are_interrupted),
    ];
    scenarios.map(Scenario::once).into()
}

fn send(child: &Child, signal: Signal) -> Result<()> {
    Ok(kill(Pid::from_raw(child.id().try_into()?), signal)?)
}

/// The shell and the kernel each send a SIGHUP.
fn terminal_hangs_up(lab: &mut Lab) -> Result<()> {
    let watcher = Nettrace::on(&lab.node, &format!("dns --watch --json --html {PAGE}"))
        .adjusted(|command| with_hang_up(command, SigHandler::SigDfl))
        .watch()?;
    ensure!(lab.dns().works(), "the node is not healthy");
    watcher.signal(Signal::SIGHUP)?;
    Report::of(&watcher.finish(Some(Signal::SIGHUP))?)?.has("status", "healthy")?;
    ensure!(
        fs::read_to_string(PAGE)?.contains("DNS works"),
        "the page has no verdict"
    );
    Ok(())
}

fn with_hang_up(command: &mut Command, handler: SigHandler) -> &mut Command {
    // SAFETY: the closure makes one system call, which installs no function as a handler.
    unsafe { command.pre_exec(move || Ok(signal(Signal::SIGHUP, handler).map(drop)?)) }
}

fn watch_under_nohup_outlives_a_hang_up(lab: &mut Lab) -> Result<()> {
    let watcher = Nettrace::on(&lab.node, &format!("dns --watch --json --write {CAPTURE}"))
        .adjusted(|command| with_hang_up(command, SigHandler::SigIgn))
        .watch()?;
    watcher.signal(Signal::SIGHUP)?;
    let later = lab.add_pod("default/later", 3)?;
    capture_mentions(&later.name)?;
    ensure!(lab.dns().works(), "the node is not healthy");
    end(watcher)?.has("status", "healthy").map(drop)
}

fn repeats_are_interrupted(lab: &mut Lab) -> Result<()> {
    let interrupted = |lab: &Lab| {
        let child = start_repeating(lab, "dns --count 10000 --interval 100ms")?;
        send(&child, Signal::SIGINT)?;
        let report = Report::of(&Run::of(child)?)?;
        report.mentions("notes", "interrupted")?;
        anyhow::Ok(report)
    };
    interrupted(lab)?.has("status", "healthy")?;
    lab.add_rule(
        &lab.node,
        "forward",
        "udp dport 53 numgen inc mod 1000 3 drop",
    )?;
    interrupted(lab)?.finding_has(&[("cause", "firewall-drop")])
}
