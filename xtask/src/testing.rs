//! The tasks that run the lab: the tests and the demo.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::guest::{self, Kernel};
use crate::platform::{self, Architecture};
use crate::{cargo, dist, image, system};

pub const LAB_PACKAGES: [&str; 7] = [
    "conntrack",
    "ethtool",
    "iproute2",
    "iptables",
    "nftables",
    "procps",
    "tcpdump",
];
const CLUSTER_PACKAGES: [&str; 1] = ["openssl"];
const REPORT_PACKAGES: [&str; 5] = [
    "chromium",
    "cmark-gfm",
    "mandoc",
    "python3-jsonschema",
    "tshark",
];
pub const IPVS_PACKAGES: [&str; 2] = ["ipset", "ipvsadm"];
const BINARY_VARIABLE: &str = "NETTRACE_BINARY";

/// Runs every stage even after one fails, so that one run shows all that is wrong.
pub fn everything(sh: &Shell) -> Result<()> {
    prepare(sh)?;
    system::install(sh, &CLUSTER_PACKAGES)?;
    let mut summary = String::new();
    let mut all_passed = true;
    let mut stage = |name: &str, run: &dyn Fn() -> Result<()>| {
        let start = Instant::now();
        let outcome = run().inspect_err(|error| eprintln!("{error:#}"));
        let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
        summary += &format!("{name:<12}{verdict:<8}{:>4} s\n", start.elapsed().as_secs());
        all_passed &= outcome.is_ok();
    };
    stage("unit tests", &|| Ok(cmd!(sh, "cargo test --quiet").run()?));
    stage("scenarios", &|| natively(sh, "scenarios"));
    stage("reports", &|| reports(sh));
    stage("cluster", &|| {
        image::write(sh, Path::new(&sh.var(BINARY_VARIABLE)?))?;
        natively(sh, "cluster")
    });
    stage("no numgen", &|| kube_proxy_in_a_guest(sh));
    stage("guests", &|| in_guests(sh, &Kernel::ALL, None));
    print!("\n{summary}");
    ensure!(all_passed, "some tests failed");
    Ok(())
}

/// Packs the binary under test as a release would, and tests what it writes.
pub fn reports(sh: &Shell) -> Result<()> {
    prepare(sh)?;
    system::install(sh, &REPORT_PACKAGES)?;
    let binary = PathBuf::from(sh.var(BINARY_VARIABLE)?);
    let tarball = dist::tarball(sh, &binary, Architecture::HOST, &binary, "target/tarball")?;
    let _tarball = sh.push_env("NETTRACE_TARBALL", tarball);
    natively(sh, "reports")
}

pub fn in_guests(sh: &Shell, kernels: &[Kernel], filter: Option<&str>) -> Result<()> {
    prepare(sh)?;
    system::install(sh, &IPVS_PACKAGES)?;
    let command = scenarios_command(&test_executable(sh, "scenarios")?, filter);
    guest::run_side_by_side(sh, kernels, &command)
}

pub fn on_arm64(sh: &Shell, filter: Option<&str>) -> Result<()> {
    let binary = dist::binary(sh, Architecture::Arm64)?;
    let arguments = [
        "test",
        "--release",
        "--package",
        "lab",
        "--test",
        "scenarios",
        "--no-run",
    ];
    let scenarios = platform::executable(sh, Architecture::Arm64, &arguments)?;
    let _binary = sh.push_env(BINARY_VARIABLE, guest::seen_from_arm64(&binary));
    let command = scenarios_command(&guest::seen_from_arm64(&scenarios), filter);
    guest::run_side_by_side(sh, &[Kernel::Arm64], &command)
}

fn scenarios_command(executable: &Path, filter: Option<&str>) -> Vec<String> {
    let mut command = vec![executable.display().to_string(), "--color=never".into()];
    command.extend(
        filter
            .into_iter()
            .flat_map(|filter| [filter.into(), "--nocapture".into()]),
    );
    command
}

/// The one cluster test that changes the kernel. It uses what the native run has installed.
fn kube_proxy_in_a_guest(sh: &Shell) -> Result<()> {
    let executable = test_executable(sh, "cluster")?.display().to_string();
    let command = [executable, "--color=never".into(), "report_2".into()];
    guest::run_side_by_side(sh, &[Kernel::Linux6_12], &command)
}

pub fn demo(sh: &Shell, in_guest: bool) -> Result<()> {
    prepare(sh)?;
    let demo = cargo::executable(sh, &["build", "--package", "lab", "--example", "demo"])?;
    // Loading br_netfilter here would change how this machine's own bridges filter.
    if in_guest || !Path::new("/proc/sys/net/bridge").exists() {
        return guest::run_attached(sh, Kernel::Linux6_12, &[demo.display().to_string()]);
    }
    Ok(system::as_root(sh, demo).run()?)
}

/// Installs the lab's tools, and builds nettrace unless a binary has been named.
pub fn prepare(sh: &Shell) -> Result<()> {
    system::install(sh, &LAB_PACKAGES)?;
    let binary = match sh.var_os(BINARY_VARIABLE) {
        Some(named) => std::path::absolute(named)?,
        None => dist::binary(sh, Architecture::HOST)?,
    };
    sh.set_var(BINARY_VARIABLE, binary);
    Ok(())
}

fn natively(sh: &Shell, test: &str) -> Result<()> {
    let executable = test_executable(sh, test)?;
    let _as_cargo_would = sh.push_dir("tests");
    Ok(system::as_root(sh, executable).run()?)
}

fn test_executable(sh: &Shell, test: &str) -> Result<PathBuf> {
    cargo::executable(
        sh,
        &["test", "--package", "lab", "--test", test, "--no-run"],
    )
}
