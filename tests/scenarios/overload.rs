//! More traffic than nettrace has room for. It may see less, but must say nothing untrue.

use std::fs;
use std::net::UdpSocket;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::cluster::Lab;
use lab::dns::{self, API_NAME};
use lab::judge::CAPTURE;
use lab::machine::eventually;
use lab::nettrace::{Nettrace, Watcher};
use lab::report::Report;
use lab::scenario::Scenario;
use lab::server::bind;
use nix::sys::signal::Signal;
use socket2::Type;

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = [
        Scenario::custom(tiny_buffer_blames_no_healthy_exchange),
        Scenario::custom(tiny_buffer_still_finds_the_rule),
        Scenario::custom(reply_outlives_its_entry_in_the_flow_table),
        Scenario::custom(unanswered_flood_is_sampled).remote_backend(),
        Scenario::custom(capture_rotates_under_its_cap),
    ];
    scenarios.map(Scenario::once).into()
}

pub fn watch(lab: &Lab, options: &str) -> Result<Watcher> {
    Nettrace::on(&lab.node, &format!("dns --watch --json {options}")).watch()
}

pub fn end(watcher: Watcher) -> Result<Report> {
    let run = watcher.finish(Some(Signal::SIGINT))?;
    println!("{:.3000}{}", run.stdout, run.stderr);
    Report::of(&run)
}

fn is_sampling() -> bool {
    fs::read_to_string(CAPTURE).is_ok_and(|text| text.contains("\"sampling\""))
}

/// Stops nettrace for the first queries, so that its buffer overflows on a machine of any speed.
fn flood(lab: &Lab, load: &dns::load::Load) -> Result<Report> {
    let watcher = watch(
        lab,
        &format!("--buffer 64KiB --timeout 1s --write {CAPTURE}"),
    )?;
    eventually("nettrace samples", || {
        let burst = watcher
            .signal(Signal::SIGSTOP)
            .and_then(|()| load.run(|sent| sent < 200));
        watcher.signal(Signal::SIGCONT).is_ok() && burst.is_ok() && is_sampling()
    })?;
    load.run(|sent| sent < 10_000)?;
    // Long enough for every request with a lost reply to time out.
    sleep(Duration::from_millis(1200));
    let report = end(watcher)?;
    ensure!(report.get("lost_events") != 0, "the loss was not counted");
    report.mentions("notes", "past capacity")?;
    Ok(report)
}

fn tiny_buffer_blames_no_healthy_exchange(lab: &mut Lab) -> Result<()> {
    let load = lab.load()?;
    flood(lab, &load)?.has("status", "healthy").map(drop)
}

fn tiny_buffer_still_finds_the_rule(lab: &mut Lab) -> Result<()> {
    let mut load = lab.load()?;
    load.awaits_answers = false;
    let chain = lab.add_rule(&lab.node, "forward", "udp dport 53 drop")?;
    let report = flood(lab, &load)?;
    report
        .has("findings.1", ())?
        .finding_has(&[("rule.chain", &chain)])
}

/// The table holds 32,768 flows.
fn reply_outlives_its_entry_in_the_flow_table(lab: &mut Lab) -> Result<()> {
    let load = lab.load()?;
    lab.client
        .sysctl("net.ipv4.ip_local_port_range", "2000 65000")?;
    lab.servers.upstream.clear();
    let slow = UdpSocket::from(bind(&lab.outside, lab.any(dns::PORT), Type::DGRAM)?);
    let patient = UdpSocket::from(bind(&lab.client, lab.any(1053), Type::DGRAM)?);

    let watcher = watch(lab, "--buffer 256MiB --timeout 170s")?;
    patient.send_to(
        &dns::query(API_NAME, lab.family()),
        (lab.outside.ip(), dns::PORT),
    )?;
    let mut message = [0; 512];
    let (length, client) = slow.recv_from(&mut message)?;
    load.run(|sent| sent < 120_000)?;
    message[2] |= 0x80;
    slow.send_to(&message[..length], client)?;
    patient.recv(&mut message)?;
    let report = end(watcher)?;
    let is_answered =
        |backend: &serde_json::Value| backend["sent"] == 1 && backend["answered"] == 1;
    ensure!(
        report.list("backends").iter().any(is_answered),
        "the slow answer was missed"
    );
    report.has("status", "healthy").map(drop)
}

/// Nothing overflows, but with this time-out every query would be held.
fn unanswered_flood_is_sampled(lab: &mut Lab) -> Result<()> {
    let mut load = lab.load()?;
    load.awaits_answers = false;
    lab.lose_between_nodes("udp dport 53")?;
    let watcher = watch(lab, "--buffer 64MiB --timeout 170s")?;
    let is_asleep = || {
        fs::read_to_string(format!("/proc/{}/status", watcher.pid()))
            .is_ok_and(|status| status.contains("(sleeping)"))
    };
    for _ in 0..28 {
        load.run(|sent| sent < 8000)?;
        eventually("nettrace has caught up", is_asleep)?;
    }
    // A request younger than a second is not judged.
    sleep(Duration::from_millis(1200));
    let report = end(watcher)?;
    report
        .has("lost_events", 0)?
        .has("status", "inconclusive")?;
    report.mentions("notes", "past capacity")?;
    report.finding_has(&[("cause", "unanswered-beyond-node")])
}

fn capture_rotates_under_its_cap(lab: &mut Lab) -> Result<()> {
    const CAP: u64 = 1 << 20;
    let load = lab.load()?;
    let watcher = watch(lab, &format!("--write {CAPTURE} --max-size {CAP}"))?;
    load.run(|sent| sent < 1500)?;
    end(watcher)?.has("status", "healthy")?;
    let files = [CAPTURE.to_owned(), format!("{CAPTURE}.1")];
    let mut total = 0;
    for file in &files {
        total += fs::metadata(file)?.len();
        let report =
            Report::of(&Nettrace::on(&lab.outside, &format!("replay {file} --json")).run()?)?;
        report
            .has("findings.0", ())?
            .mentions("notes", "continues an earlier file")?;
    }
    ensure!(
        (CAP / 3..=CAP).contains(&total),
        "the two files hold {total} bytes"
    );
    Ok(())
}
