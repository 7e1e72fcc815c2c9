//! nettrace leaves nothing behind, even when it gets no chance to tidy up.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::bpf::program_is_gone;
use lab::cluster::Lab;
use lab::machine::eventually;
use lab::nettrace::Nettrace;
use lab::scenario::Scenario;
use lab::state::State;
use nix::sys::signal::Signal;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::custom(sigkill_leaves_nothing).in_guests_too(),
        Scenario::custom(sigkill_at_any_moment).once(),
    ]
}

fn sigkill_leaves_nothing(lab: &mut Lab) -> Result<()> {
    let (before, namespaces) = (State::of(lab, false)?, network_namespaces()?);
    let watcher = Nettrace::on(&lab.node, "dns --watch --deep").watch()?;
    lab.dns().wait_until_it_works()?;
    let programs = programs_held_by(watcher.pid())?;
    ensure!(
        !programs.is_empty(),
        "nettrace watches without any BPF program"
    );
    watcher.finish(Some(Signal::SIGKILL))?;

    eventually("its BPF programs are gone", || {
        programs.iter().all(|&id| program_is_gone(id))
    })?;
    ensure!(
        network_namespaces()? == namespaces,
        "a process still holds a namespace of nettrace's"
    );
    // This covers tables, and mounts that would keep a namespace or a program alive.
    State::of(lab, false)?.ensure_same_as(&before)
}

/// The delays grow until a run finishes first, so they cover every stage on a machine of any speed.
fn sigkill_at_any_moment(lab: &mut Lab) -> Result<()> {
    let before = State::of(lab, false)?;
    let mut delay = Duration::from_millis(2);
    loop {
        let mut child = Nettrace::quietly_on(&lab.node, "dns").spawn()?;
        std::thread::sleep(delay);
        let programs = programs_held_by(child.id()).unwrap_or_default();
        child.kill()?;
        let has_finished = child.wait()?.success();
        eventually("its BPF programs are gone", || {
            programs.iter().all(|&id| program_is_gone(id))
        })?;
        State::of(lab, false)?.ensure_same_as(&before)?;
        if has_finished {
            return lab.dns().wait_until_it_works();
        }
        delay = delay.mul_f32(1.3);
    }
}

fn programs_held_by(pid: u32) -> Result<Vec<u32>> {
    let mut programs = Vec::new();
    for descriptor in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        let details = fs::read_to_string(descriptor?.path()).unwrap_or_default();
        let ids = details
            .lines()
            .filter_map(|line| line.strip_prefix("prog_id:"));
        programs.extend(ids.filter_map(|id| id.trim().parse::<u32>().ok()));
    }
    Ok(programs)
}

fn network_namespaces() -> Result<BTreeSet<PathBuf>> {
    let processes = fs::read_dir("/proc")?.flatten();
    Ok(processes
        .filter_map(|process| fs::read_link(process.path().join("ns/net")).ok())
        .collect())
}
