//! A long watch of many exchanges: answered, and then lost beyond the node.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use lab::cluster::Lab;
use lab::dns::load::Load;
use lab::nettrace::Nettrace;
use lab::report::Report;
use nix::sys::signal::Signal;

use crate::measure::mebibytes;

const PER_SECOND: u64 = 20_000;
const READINGS: u32 = 5;

pub fn run(lab: &mut Lab, seconds: u64) -> Result<()> {
    let mut load = lab.load()?;
    load.per_second = Some(PER_SECOND);
    watch(lab, &load, seconds, "healthy")?;

    lab.move_dns_to_the_peer()?;
    lab.lose_between_nodes("udp dport 53")?;
    lab.node.run("conntrack --flush")?;
    load.awaits_answers = false;
    watch(lab, &load, seconds, "inconclusive")
}

fn watch(lab: &Lab, load: &Load, seconds: u64, status: &str) -> Result<()> {
    let watcher = Nettrace::quietly_on(&lab.node, "dns --watch --json").watch()?;
    let (start, traffic) = (Instant::now(), load.in_the_background());
    let mut memory = Vec::new();
    for _ in 0..READINGS {
        sleep(Duration::from_secs(seconds) / READINGS);
        memory.push(format!("{:.0}", mebibytes(watcher.pid(), "VmRSS")?));
    }
    let (sent, elapsed) = (traffic.stop()?, start.elapsed().as_secs_f64());
    // A request younger than a second is not judged.
    sleep(Duration::from_millis(1200));
    let report = Report::of(&watcher.finish(Some(Signal::SIGINT))?)?;
    report.has("status", status)?;
    let judged: u64 = report
        .list("backends")
        .iter()
        .filter_map(|backend| backend["sent"].as_u64())
        .sum();
    println!(
        "| {} | {:.0} a second for {seconds} s | {judged} of {sent} judged | {} events lost | RSS {} MiB |",
        if load.awaits_answers {
            "answered"
        } else {
            "unanswered"
        },
        sent as f64 / elapsed,
        report.get("lost_events"),
        memory.join(", ")
    );
    report
        .strings("notes")
        .iter()
        .for_each(|note| println!("  {note}"));
    Ok(())
}
