//! The files that a run on a node saves: what they hold, who may read them, and bad paths.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use lab::cluster::Lab;
use lab::judge::CAPTURE;
use lab::machine::eventually;
use lab::nettrace::Nettrace;
use lab::scenario::Scenario;
use lab::server::{connect, exchange};
use nix::sys::signal::Signal;

use crate::originals::Originals;
use crate::page::PAGE;
use crate::recorded::ensure_none_survives;
use crate::run::{last_json, replay};

const REDACTED: &str = "/run/lab/redacted";
const PCAPNG: &str = "/run/lab/report.pcapng";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken("firewall-drop", live_runs_are_redacted),
        Scenario::custom(files_are_private_and_hold_no_payload).once(),
        Scenario::custom(a_bad_path_costs_nothing).once(),
        Scenario::custom(a_gzipped_watch_survives_being_killed).once(),
    ]
}

fn live_runs_are_redacted(lab: &mut Lab) -> Result<()> {
    lab.add_rule(&lab.node, "forward", "udp dport 53 drop")?;
    lab.diagnose(&lab.dns())?;
    let originals = Originals::of(&fs::read_to_string(CAPTURE)?)?;
    let probe = lab.dns().arguments();
    for command in [
        &probe,
        "dns --watch --deep --timeout 100ms --markdown",
        "doctor",
    ] {
        ensure_none_survives(&originals, || {
            let nettrace = Nettrace::on(
                &lab.node,
                &format!("{command} -v --redact --write {REDACTED} --html {PAGE}"),
            );
            let run = if command.contains("--watch") {
                let watcher = nettrace.watch()?;
                lab.dns().works();
                watcher.finish(Some(Signal::SIGINT))?
            } else {
                nettrace.run()?
            };
            ensure!(
                run.stdout.contains("stand-ins") && run.code != Some(2),
                "{}{}",
                run.stdout,
                run.stderr
            );
            let replayed = last_json(&replay(&[REDACTED], &[&"--json"])?)?;
            let name = replayed["node"].as_str().unwrap_or("no name");
            ensure!(
                run.stdout.contains(name),
                "the report and the capture have different stand-ins"
            );
            ensure!(
                command == "doctor" || replayed["findings"][0]["cause"] == "firewall-drop",
                "{replayed}"
            );
            ensure!(
                command == "doctor" || run.stdout.contains("do not run them"),
                "the fix has no warning"
            );
            Ok(run.stdout + &fs::read_to_string(REDACTED)? + &fs::read_to_string(PAGE)?)
        })?;
    }
    Ok(())
}

fn files_are_private_and_hold_no_payload(lab: &mut Lab) -> Result<()> {
    const SECRET: &str = "password=correct-horse";
    fs::write(PAGE, "an old page that anyone can read")?;
    let server = lab.web_address();
    for (suffix, protocol) in [("", "tcp"), ("/udp", "udp")] {
        let arguments = format!(
            "service {server}{suffix} --watch --deep --json --write {CAPTURE} --html {PAGE} --pcapng {PCAPNG}"
        );
        let watcher = Nettrace::on(&lab.node, &arguments).watch()?;
        lab.client.enter(|| {
            // The Service has no such UDP port, which makes for a drop, and so for a kernel function.
            let _ = exchange(server, SECRET.as_bytes());
            Ok(connect(server)?.write_all(SECRET.as_bytes())?)
        })?;
        watcher.finish(Some(Signal::SIGINT))?;
        let capture = fs::read_to_string(CAPTURE)?;
        let is_seen = |line: &str| line.starts_with(r#"{"event""#) && line.contains(protocol);
        ensure!(
            capture.lines().any(is_seen),
            "no {protocol} packet was seen"
        );
        let mut words = capture.split(|c: char| !c.is_ascii_alphanumeric());
        let is_pointer = |word: &str| {
            let word = word.trim_start_matches("0x");
            u64::from_str_radix(word, 16)
                .into_iter()
                .chain(word.parse())
                .any(|number| number >> 48 == 0xffff)
        };
        ensure!(!words.any(is_pointer), "the capture holds a kernel address");
        for file in [CAPTURE, PAGE, PCAPNG] {
            ensure!(
                fs::metadata(file)?.permissions().mode() & 0o777 == 0o600,
                "others can read {file}"
            );
            ensure!(
                !String::from_utf8_lossy(&fs::read(file)?).contains(SECRET),
                "{file} holds a payload"
            );
        }
    }
    Ok(())
}

fn a_bad_path_costs_nothing(lab: &mut Lab) -> Result<()> {
    lab.observe(&lab.dns())?;
    let before = fs::read(CAPTURE)?;
    fs::write(format!("{CAPTURE}.1"), "somebody's notes")?;
    for (arguments, subject) in [
        (
            "dns --watch --html /nowhere/report.html".to_owned(),
            "/nowhere/report.html",
        ),
        ("doctor --pcapng /run".to_owned(), "directory"),
        (format!("dns --write {PAGE} --html {PAGE}"), "named twice"),
        (
            format!("replay {CAPTURE} --html /run/lab/../lab/capture"),
            "named twice",
        ),
        (
            format!("replay {CAPTURE} --redact --write {CAPTURE}"),
            "named twice",
        ),
        (format!("replay {CAPTURE} --write {REDACTED}"), "--redact"),
        (
            format!("replay {CAPTURE} {CAPTURE} --redact --write {REDACTED}"),
            "once for each",
        ),
        (
            format!("replay {CAPTURE} --redact --write /run/lab"),
            "not an empty directory",
        ),
        (format!("dns --html {CAPTURE}"), "holds a capture"),
        (format!("doctor --pcapng {CAPTURE}"), "holds a capture"),
        (
            format!("dns --watch --write {CAPTURE} --html {CAPTURE}.1"),
            "named twice",
        ),
        (format!("dns --watch --write {CAPTURE}"), "is no capture"),
        ("dns --dry-run --redact".to_owned(), "no report"),
    ] {
        Nettrace::on(&lab.node, &arguments)
            .run()?
            .refused_about(subject)?;
    }
    ensure!(fs::read(CAPTURE)? == before, "the capture was overwritten");

    let full = Nettrace::on(
        &lab.node,
        &format!("replay {CAPTURE} --html /dev/full --pcapng {PCAPNG}"),
    )
    .run()?;
    ensure!(
        full.code == Some(2) && full.stderr.contains("No space left"),
        "{}",
        full.stderr
    );
    ensure!(
        full.stdout.contains("DNS works") && fs::exists(PCAPNG)?,
        "a full disk cost the other outputs"
    );
    Ok(())
}

fn a_gzipped_watch_survives_being_killed(lab: &mut Lab) -> Result<()> {
    let path = format!("{CAPTURE}.gz");
    let watcher = Nettrace::on(&lab.node, &format!("dns --watch --write {path}")).watch()?;
    let report = || last_json(&replay(&[&path], &[&"--json"])?);
    lab.dns().wait_until_it_works()?;
    eventually("the query is in the capture", || {
        report().is_ok_and(|report| report["status"] == "healthy")
    })?;
    watcher.finish(Some(Signal::SIGKILL))?;
    ensure!(fs::read(&path)?.starts_with(&[0x1f, 0x8b]), "not gzip");
    let report = report()?;
    ensure!(
        report["status"] == "healthy" && report["notes"].to_string().contains("cut short"),
        "{report}"
    );
    Ok(())
}
