//! Asks nettrace about a healthy node, again and again, while life goes on there. Any finding is a
//! false alarm. `docs/testing.md` says how to run it.

mod life;

use std::process::{self, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use lab::cluster::{Lab, Shape, WEB};
use lab::dns::OUTSIDE_NAME;
use lab::nettrace::{Nettrace, Run};
use lab::plan::Family;
use lab::proxy::Mode;
use lab::report::Report;
use lab::sandbox;
use lab::wiring::Wiring;
use nix::sys::signal::Signal;

fn main() -> Result<ExitCode> {
    let Some(task) = sandbox::task() else {
        let task = std::env::args().skip(1).collect::<Vec<_>>().join(" ");
        let ended_well = sandbox::run(&task, Stdio::inherit)?.status.success();
        return Ok(ExitCode::from(u8::from(!ended_well)));
    };
    let [seed, seconds, directory] = task.splitn(3, ' ').collect::<Vec<_>>()[..] else {
        bail!("give a seed, a number of seconds, and a directory for the captures");
    };
    let (seed, seconds) = (
        seed.parse().context("the seed")?,
        seconds.parse().context("the length")?,
    );
    sandbox::furnish()?;
    fs::create_dir_all(directory)?;
    let false_alarms = soak(&build(seed)?, seed, Duration::from_secs(seconds), directory)?;
    println!("{false_alarms} false alarms");
    Ok(ExitCode::from(u8::from(false_alarms > 0)))
}

/// Any twelve seeds in a row cover every proxy mode, IP family and wiring.
fn build(seed: u64) -> Result<Lab> {
    let mode = [Mode::Nftables, Mode::IptablesNft, Mode::IptablesLegacy][(seed % 3) as usize];
    let (family, routed) = ([Family::V4, Family::V6][(seed % 2) as usize], seed % 4 >= 2);
    let wiring = if routed { "routed" } else { "bridged" };
    println!("seed {seed}: {}, {family:?}, {wiring} pods", mode.name());
    let shape = Shape {
        wiring: Wiring {
            routed,
            ..Wiring::default()
        },
        ..Shape::default()
    };
    Lab::build(seed, mode, family, shape)
}

fn soak(lab: &Lab, seed: u64, length: Duration, directory: &str) -> Result<usize> {
    let watch = |name: &str, question: &str| {
        let capture = format!("{directory}/{name}-watch.capture");
        let arguments = format!("{question} --json --write {capture}");
        anyhow::Ok((
            Nettrace::quietly_on(&lab.node, &arguments).watch()?,
            capture,
        ))
    };
    let watches = [
        watch("dns", "dns --watch")?,
        watch("service", &format!("service {WEB} --watch"))?,
        watch("everything", "watch")?,
    ];
    let is_over = AtomicBool::new(false);
    let goes_on = || !is_over.load(Ordering::Relaxed);
    let mut false_alarms = thread::scope(|scope| {
        for (name, activity) in life::ACTIVITIES {
            let mut random = fastrand::Rng::with_seed(lab::plan::hash((seed, name)));
            scope.spawn(move || match activity(lab, &mut random, &goes_on) {
                Ok(times) => println!("{times} {name}"),
                // The node may really be broken now, so what nettrace says next would tell nothing.
                Err(error) => {
                    eprintln!("The lab failed in its {name}: {error:#}");
                    process::exit(2)
                }
            });
        }
        let false_alarms = keep_asking(lab, length, directory);
        is_over.store(true, Ordering::Relaxed);
        false_alarms
    })?;
    for (watcher, capture) in watches {
        let run = watcher.finish(Some(Signal::SIGINT))?;
        false_alarms += usize::from(is_false_alarm(&run, &capture));
        let report = Report::of(&run)?;
        println!("{}", report.text("headline"));
        report
            .strings("notes")
            .iter()
            .for_each(|note| println!("  {note}"));
    }
    Ok(false_alarms)
}

fn keep_asking(lab: &Lab, length: Duration, directory: &str) -> Result<usize> {
    let questions = [
        "dns".to_owned(),
        format!("service {WEB}"),
        "doctor".to_owned(),
        "dns --count 30".to_owned(),
        format!("service {WEB} --count 30"),
        format!("dns {OUTSIDE_NAME}"),
    ];
    let (start, mut runs, mut false_alarms) = (Instant::now(), 0, 0);
    while start.elapsed() < length {
        let (question, capture) = (
            &questions[runs % questions.len()],
            format!("{directory}/{runs}.capture"),
        );
        let run = Nettrace::quietly_on(&lab.node, &format!("{question} --json --write {capture}"))
            .run()?;
        match is_false_alarm(&run, &capture) {
            true => false_alarms += 1,
            false => fs::remove_file(capture)?,
        }
        runs += 1;
    }
    println!("{runs} runs of dns, service and doctor");
    ensure!(
        runs >= questions.len(),
        "the soak was too short to ask every question"
    );
    Ok(false_alarms)
}

fn is_false_alarm(run: &Run, capture: &str) -> bool {
    let complaint = match Report::of(run) {
        Ok(report) if report.text("status") == "healthy" => return false,
        Ok(report) => format!(
            "{} {:?}",
            report.text("headline"),
            report.column("findings", "summary")
        ),
        Err(error) => format!("{error:#}"),
    };
    println!("FALSE ALARM in {capture}: {complaint}");
    true
}
