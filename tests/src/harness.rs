//! Turns scenarios into tests, each of which runs in a sandbox of its own.

use std::process::{self, ExitCode, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use libtest_mimic::{Arguments, Failed, Trial};

use crate::machine::{is_guest, is_linux, is_old_guest};
use crate::plan::{Family, hash};
use crate::proxy::Mode;
use crate::sandbox;
use crate::scenario::{Scenario, Venue};

/// Scenarios mostly wait for packets that never come, so they outnumber the cores.
const THREADS_PER_CORE: usize = 3;
const HANG_LIMIT: Duration = Duration::from_secs(180);

/// A scenario under one proxy mode and IP family.
struct Variant<'a> {
    scenario: &'a Scenario,
    mode: Mode,
    family: Family,
}

/// The `main` of a test binary. `other_tests` need no lab.
pub fn run(scenarios: &[Scenario], other_tests: Vec<Trial>) -> Result<ExitCode> {
    let seed = match env::var("NETTRACE_LAB_SEED") {
        Ok(seed) => seed.parse().context("NETTRACE_LAB_SEED is not a number")?,
        Err(_) => 0,
    };
    let mut variants = scenarios
        .iter()
        .enumerate()
        .flat_map(|(index, scenario)| variants(scenario, index, seed));
    if let Some(task) = sandbox::task() {
        let variant = variants.find(|variant| variant.name() == task);
        return Ok(variant.context("no such scenario")?.play(seed));
    }
    let mut arguments = Arguments::from_args();
    let threads = thread::available_parallelism()?.get() * THREADS_PER_CORE;
    // Guest scenarios change kernel-wide state, so they run one at a time and in order.
    arguments.test_threads = if is_guest() {
        Some(1)
    } else {
        arguments.test_threads.or(Some(threads))
    };
    let output = if arguments.nocapture {
        Stdio::inherit
    } else {
        Stdio::piped
    };
    let trials = variants.map(|variant| trial(variant.name(), seed, output));
    Ok(libtest_mimic::run(&arguments, other_tests.into_iter().chain(trials).collect()).exit_code())
}

fn trial(name: String, seed: u64, output: fn() -> Stdio) -> Trial {
    Trial::test(name.clone(), move || {
        let output = sandbox::run(&name, output).map_err(|error| format!("{error:#}"))?;
        if output.status.success() {
            return Ok(());
        }
        let said = [output.stdout, output.stderr].concat();
        Err(Failed::from(format!(
            "{}(NETTRACE_LAB_SEED={seed})",
            String::from_utf8_lossy(&said)
        )))
    })
}

/// The variants to run here: all, or one that the scenario's name and the seed pick. Its position
/// decides only which guest takes it, so that the two have as much to do.
fn variants(scenario: &Scenario, index: usize, seed: u64) -> Vec<Variant<'_>> {
    let Scenario {
        modes,
        families,
        venue,
        ..
    } = scenario;
    let full = env::var("NETTRACE_LAB_MATRIX").is_ok_and(|matrix| matrix == "full");
    // The two guests' seeds are neighbours, so each takes every other one.
    let is_shared = env::var("NETTRACE_LAB_MATRIX").is_ok_and(|matrix| matrix == "shared");
    let is_left_out = is_shared
        && (scenario.is_slow || !scenario.in_each_guest && (index as u64 + seed) % 2 == 1);
    let runs_here = match (is_guest(), is_old_guest()) {
        (false, _) => *venue != Venue::Guests,
        (true, false) => full || (*venue != Venue::Native && !is_left_out),
        (true, true) => full || scenario.in_old_guests,
    };
    if !runs_here || !scenario.guest_series.is_none_or(is_linux) {
        return Vec::new();
    }
    let variant = |mode, family| Variant {
        scenario,
        mode,
        family,
    };
    // The family changes fastest, so neighbouring seeds differ in it.
    let of_mode = |&mode| families.iter().map(move |&family| variant(mode, family));
    let mut all: Vec<_> = modes.iter().flat_map(of_mode).collect();
    if full {
        return all;
    }
    let turn = u128::from(hash(scenario.name)) + u128::from(seed);
    let picked = all.swap_remove((turn % all.len() as u128) as usize);
    all.retain(|other| other.mode == picked.mode && scenario.in_each_family && !is_guest());
    all.insert(0, picked);
    all
}

impl Variant<'_> {
    fn name(&self) -> String {
        format!(
            "{}/{}/{}",
            self.scenario.name,
            self.mode.name(),
            self.family.pick("ipv4", "ipv6")
        )
    }

    fn play(&self, seed: u64) -> ExitCode {
        let outcome = sandbox::furnish().and_then(|()| {
            thread::spawn(give_up_on_a_hang);
            self.scenario
                .play(hash((seed, self.name())), self.mode, self.family)
        });
        match outcome {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("FAILED: {error:#}");
                ExitCode::FAILURE
            }
        }
    }
}

fn give_up_on_a_hang() {
    thread::sleep(HANG_LIMIT);
    eprintln!("FAILED: still running after {HANG_LIMIT:?}");
    process::exit(1);
}
