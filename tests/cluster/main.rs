//! nettrace against real kubelet, containerd, kube-proxy and CoreDNS. `docs/testing-cluster.md` is
//! the manual.
//!
//! This program fetches the tools, then runs itself again in the lab's sandbox, where the cluster
//! lives. However that run ends, the kernel ends the cluster with it.

mod artifacts;
mod ask;
mod cases;
mod cluster;
mod fleet;
mod guest;
mod setup;

use std::env;
use std::process::{self, ExitCode, Stdio};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use lab::{machine, sandbox};
use libtest_mimic::{Arguments, Failed, Trial};
use nix::unistd::geteuid;

use crate::cases::Case;
use crate::cluster::Cluster;
use crate::setup::cgroups::{self, Cgroup};
use crate::setup::tools;

fn main() -> Result<ExitCode> {
    if let Some(task) = sandbox::task() {
        let (run, words): (u32, Vec<String>) = serde_json::from_str(&task)?;
        return run_tests(run, Arguments::from_iter(words));
    }
    let arguments = Arguments::from_args();
    let unrunnable = |name| Trial::test(name, || Err("there is no cluster".into()));
    let trials: Vec<_> = names().into_iter().map(unrunnable).collect();
    if arguments.list {
        return Ok(libtest_mimic::run(&arguments, trials).exit_code());
    }
    // Or a test that exists only in a guest, or has been renamed, would pass by not running.
    ensure!(
        trials.iter().any(|trial| !arguments.is_filtered_out(trial)),
        "no cluster test matches; see --list"
    );
    prepare().context("the cluster tests cannot run")?;

    artifacts::clear()?;
    cgroups::remove_leftovers()?;
    let task = serde_json::to_string(&(process::id(), env::args().collect::<Vec<_>>()))?;
    let output = sandbox::run(&task, Stdio::inherit);
    Cgroup::of_run(process::id())?.remove()?;
    Ok(ExitCode::from(u8::from(!output?.status.success())))
}

fn prepare() -> Result<()> {
    ensure!(geteuid().is_root(), "the cluster needs root");
    machine::require_bridge_netfilter()?;
    tools::install()
}

fn names() -> Vec<String> {
    let in_guests = machine::is_guest().then(|| guest::NAME.to_owned());
    let others = cases::all().into_iter().map(|case| case.name);
    in_guests.into_iter().chain(others).collect()
}

fn run_tests(run: u32, mut arguments: Arguments) -> Result<ExitCode> {
    sandbox::furnish()?;
    tools::mount()?;
    arguments.test_threads = Some(1);
    let mut trials = Vec::new();
    if machine::is_guest() {
        trials.push(trial(
            guest::NAME.to_owned(),
            arguments.nocapture,
            guest::kernel_feature_missing,
        ));
    }
    // Started by the first test that needs it. If that fails, it fails each of them.
    let shared = Arc::new(LazyLock::new(move || Mutex::new(Cluster::start(run))));
    for Case { name, mode, body } in cases::all() {
        let shared = Arc::clone(&shared);
        trials.push(trial(name, arguments.nocapture, move || {
            let mut started = shared.lock().unwrap_or_else(PoisonError::into_inner);
            let cluster = started
                .as_mut()
                .map_err(|error| anyhow!("there is no cluster: {error:#}"))?;
            cluster.repair(mode).context("before the test began")?;
            body(cluster)
        }));
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

fn trial(
    name: String,
    is_verbose: bool,
    body: impl FnOnce() -> Result<()> + Send + 'static,
) -> Trial {
    Trial::test(name.clone(), move || {
        let result = body();
        let answer = ask::take_last_answer(&name)?;
        if is_verbose {
            println!("\n{answer}");
        }
        result.map_err(|error| Failed::from(format!("{error:#}\n{answer}")))
    })
}
