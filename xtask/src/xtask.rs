//! Builds, tests and packages nettrace. Each task installs what it needs.

mod bench;
mod cargo;
mod dist;
mod docs;
mod ebpf;
mod formatting;
mod fuzz;
mod guest;
mod image;
mod layers;
mod lint;
mod macos;
mod platform;
mod soak;
mod system;
mod testing;
mod toolchain;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use guest::Kernel;
use platform::Architecture;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Show a healthy lookup, a broken one diagnosed, and the printed fix at work
    Demo {
        /// Use a guest, where br_netfilter can really be unloaded
        #[arg(long)]
        guest: bool,
    },
    /// Run the unit tests, the scenarios, the cluster tests and the guests
    Test,
    /// Run the tests in guests that take too long for `test`
    Slow,
    /// Run only the tests of the HTML, pcapng and other outputs, and of the tarball
    Reports,
    /// Run the scenarios, or any command, on Debian's kernels in QEMU
    Vm {
        /// Boot only this kernel
        #[arg(long, short)]
        kernel: Option<Kernel>,
        /// Run the scenarios whose names contain this, and show nettrace's output
        #[arg(conflicts_with = "command")]
        filter: Option<String>,
        /// Run this as root in place of the scenarios
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Pack a static nettrace as a container image, target/dist/nettrace-image.tar
    Image { binary: PathBuf },
    /// Cross-build, and run the scenarios on Debian's arm64 kernel in QEMU
    Arm64 {
        /// Run the scenarios whose names contain this, and show nettrace's output
        filter: Option<String>,
    },
    /// Build static tarballs, container images, checksums and a krew manifest in target/dist
    Dist {
        /// Build for this architecture alone
        #[arg(long)]
        only: Option<Architecture>,
    },
    /// Measure nettrace's cost and speed
    Bench {
        /// Which to run [default: all]
        parts: Vec<bench::Part>,
        /// The guest in which `overhead` runs
        #[arg(long, short, default_value = "6.12")]
        kernel: Kernel,
        /// How long each of the three floods lasts
        #[arg(long, default_value_t = 600)]
        flood_seconds: u64,
    },
    /// Look for false alarms on a healthy node where pods come and go
    Soak {
        /// Chooses the proxy mode, IP family, wiring, names and timing
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[arg(long, default_value_t = 600)]
        seconds: u64,
    },
    /// Fuzz the parsers with libFuzzer
    Fuzz {
        /// Which to fuzz [default: all]
        parsers: Vec<fuzz::Parser>,
        /// How long to give each
        #[arg(long, default_value_t = 60)]
        seconds: u64,
    },
    /// Rebuild the committed eBPF object
    Ebpf {
        /// Only check that it matches its sources
        #[arg(long)]
        check: bool,
    },
    /// Write the pages in docs/ that follow from the code
    Docs,
    /// Format the Rust sources
    Fmt,
    /// Check formatting, the layers, clippy's lints and the scripts
    Lint,
    /// Type-check nettrace for macOS
    Macos,
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("..")
            .canonicalize()?,
    );
    match task {
        Task::Demo { guest } => testing::demo(&sh, guest),
        Task::Test => testing::everything(&sh),
        Task::Slow => testing::slow(&sh),
        Task::Reports => testing::reports(&sh),
        Task::Arm64 { filter } => testing::on_arm64(&sh, filter.as_deref()),
        Task::Vm {
            kernel,
            filter,
            command,
        } => {
            let kernels = kernel.map_or_else(|| Kernel::ALL.to_vec(), |kernel| vec![kernel]);
            if command.is_empty() {
                testing::in_guests(&sh, &kernels, filter.as_deref())
            } else {
                kernels
                    .iter()
                    .try_for_each(|&kernel| guest::run_attached(&sh, kernel, &command))
            }
        }
        Task::Image { binary } => image::write(&sh, &std::path::absolute(binary)?),
        Task::Dist { only: Some(only) } => dist::build(&sh, &[only]),
        Task::Dist { only: None } => dist::build(&sh, &Architecture::ALL),
        Task::Ebpf { check: true } => ebpf::check(&sh),
        Task::Ebpf { check: false } => ebpf::build(&sh),
        Task::Bench {
            parts,
            kernel,
            flood_seconds,
        } => bench::run(&sh, &parts, kernel, flood_seconds),
        Task::Soak { seed, seconds } => soak::run(&sh, seed, seconds),
        Task::Fuzz { parsers, seconds } => fuzz::run(&sh, &parsers, seconds),
        Task::Docs => docs::write(&sh),
        Task::Fmt => formatting::run(&sh, &[]),
        Task::Lint => lint::run(&sh),
        Task::Macos => macos::check(&sh),
    }
}
