//! The tasks that run the lab: the tests and the demo.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::guest::{self, Kernel};
use crate::platform::{self, Architecture};
use crate::{cargo, dist, image, system};

pub const LAB_PACKAGES: [&str; 11] = [
    "conntrack",
    "curl",
    "ethtool",
    "haproxy",
    "iproute2",
    "ipset",
    "iptables",
    "nftables",
    "openssl",
    "procps",
    "tcpdump",
];
/// They build the clients that resolve with a real C library, and the stand-in for Cilium.
const COMPILERS: [&str; 3] = ["clang-14", "gcc", "musl-tools"];
const REPORT_PACKAGES: [&str; 5] = [
    "chromium",
    "cmark-gfm",
    "mandoc",
    "python3-jsonschema",
    "tshark",
];
pub const GUEST_TOOLS: [&str; 2] = ["ipvsadm", "wireguard-tools"];
const MATRIX_VARIABLE: &str = "NETTRACE_LAB_MATRIX";
const BINARY_VARIABLE: &str = "NETTRACE_BINARY";

type Stage = (&'static str, fn(&Shell) -> Result<()>);

/// The first lane mostly waits and the second computes, so they run side by side.
const LANES: [&[Stage]; 2] = [
    &[
        ("cluster", cluster),
        ("scenarios", |sh| natively(sh, "scenarios")),
    ],
    &[
        ("guests", guests_sharing_the_work),
        ("unit tests", |sh| Ok(cmd!(sh, "cargo test --quiet").run()?)),
        ("resolvers", |sh| natively(sh, "resolvers")),
        ("reports", reports),
    ],
];

/// Runs every stage even after one fails, so that one run shows all that is wrong.
pub fn everything(sh: &Shell) -> Result<()> {
    build_and_install(sh)?;
    let run = |sh: &Shell, (name, stage): &Stage| {
        let start = Instant::now();
        let has_passed = stage(sh)
            .inspect_err(|error| eprintln!("{name}: {error:#}"))
            .is_ok();
        let verdict = if has_passed { "ok" } else { "FAILED" };
        (
            has_passed,
            format!("{name:<12}{verdict:<8}{:>4} s", start.elapsed().as_secs()),
        )
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let lanes = LANES.map(|lane| {
            let sh = sh.clone();
            scope.spawn(move || lane.iter().map(|stage| run(&sh, stage)).collect::<Vec<_>>())
        });
        lanes
            .into_iter()
            .flat_map(|lane| lane.join().expect("a stage panicked"))
            .collect()
    });
    println!();
    outcomes.iter().for_each(|(_, line)| println!("{line}"));
    ensure!(
        outcomes.iter().all(|(has_passed, _)| *has_passed),
        "some tests failed"
    );
    Ok(())
}

/// Fetching waits, and the release build ends on one core, so they go side by side.
fn build_and_install(sh: &Shell) -> Result<()> {
    let builder = sh.clone();
    let binary = thread::spawn(move || binary_under_test(&builder));
    // All at once, because apt takes one caller at a time.
    let packages = [
        &LAB_PACKAGES[..],
        &COMPILERS,
        &REPORT_PACKAGES,
        &GUEST_TOOLS,
        &guest::PACKAGES,
    ];
    let rest = system::install(sh, &packages.concat()).and_then(|()| {
        guest::fetch(sh, Kernel::Linux6_1)?;
        guest::fetch(sh, Kernel::Linux6_12)?;
        let tests = "cargo test --quiet --package lab --test cluster --test scenarios --no-run";
        Ok(cmd!(sh, "nice").args(tests.split(' ')).run()?)
    });
    sh.set_var(BINARY_VARIABLE, binary.join().expect("the build panicked")?);
    rest
}

pub fn cluster(sh: &Shell) -> Result<()> {
    image::write(sh, Path::new(&sh.var(BINARY_VARIABLE)?))?;
    natively(sh, "cluster")
}

fn guests_sharing_the_work(sh: &Shell) -> Result<()> {
    let matrix = sh.var(MATRIX_VARIABLE).unwrap_or_else(|_| "shared".into());
    let _matrix = sh.push_env(MATRIX_VARIABLE, matrix);
    in_guests(sh, &[Kernel::Linux6_1, Kernel::Linux6_12], None)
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
    system::install(sh, &GUEST_TOOLS)?;
    let command = scenarios_command(&test_executable(sh, "scenarios")?, filter);
    guest::run_side_by_side(sh, kernels, &command)
}

/// What takes too long for [`everything`]: each guest with all of its scenarios, the cluster in
/// every mode, its slowest tests, and kube-proxy on a kernel that lacks a module.
pub fn slow(sh: &Shell) -> Result<()> {
    prepare(sh)?;
    // It also installs the Kubernetes that the guest uses.
    let executable = test_executable(sh, "cluster")?.display().to_string();
    {
        let _matrix = sh.push_env(MATRIX_VARIABLE, "full");
        for filter in ["/iptables-", "/slow"] {
            system::as_root(sh, &executable).arg(filter).run()?;
        }
    }
    let command = [executable, "--color=never".into(), "report_2".into()];
    guest::run_side_by_side(sh, &[Kernel::Linux6_12], &command)?;
    in_guests(sh, &Kernel::ALL, None)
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

pub fn demo(sh: &Shell, in_guest: bool) -> Result<()> {
    prepare(sh)?;
    let demo = cargo::executable(sh, &["build", "--package", "lab", "--example", "demo"])?;
    // Loading br_netfilter here would change how this machine's own bridges filter.
    if in_guest || !Path::new("/proc/sys/net/bridge").exists() {
        return guest::run_attached(sh, Kernel::Linux6_12, &[demo.display().to_string()]);
    }
    Ok(system::as_root(sh, demo).run()?)
}

/// Installs the lab's tools, and names the binary for the tests.
pub fn prepare(sh: &Shell) -> Result<()> {
    system::install(sh, &[&LAB_PACKAGES[..], &COMPILERS].concat())?;
    sh.set_var(BINARY_VARIABLE, binary_under_test(sh)?);
    Ok(())
}

/// Builds nettrace unless a binary has been named.
fn binary_under_test(sh: &Shell) -> Result<PathBuf> {
    match sh.var_os(BINARY_VARIABLE) {
        Some(named) => Ok(std::path::absolute(named)?),
        None => dist::binary(sh, Architecture::HOST),
    }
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
