//! Throw-away QEMU guests, for kernels other than this machine's and for kernel-wide faults.
//!
//! A guest has no network card and no disk. It sees this machine's files read-only, under an
//! overlay in its own memory, so whatever runs here runs there by the same path. An arm64
//! guest has Debian's arm64 programs as its root instead, and this machine's files in `/machine`.

mod debian;
mod image;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use image::Image;
use xshell::{Shell, cmd};

use crate::platform::Architecture;
use crate::system;

pub const PACKAGES: [&str; 3] = ["busybox-static", "kmod", "qemu-system-x86"];
const ARM64_PACKAGES: [&str; 1] = ["qemu-system-arm"];
const HANG_LIMIT: &str = "25m";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
    #[value(name = "5.10")]
    Linux5_10,
    #[value(skip)]
    Arm64,
}

impl Kernel {
    pub const ALL: [Self; 3] = [Self::Linux6_1, Self::Linux6_12, Self::Linux5_10];

    fn series(self) -> &'static str {
        match self {
            Self::Linux6_1 => "6.1",
            Self::Linux6_12 | Self::Arm64 => "6.12",
            Self::Linux5_10 => "5.10",
        }
    }

    fn architecture(self) -> Architecture {
        match self {
            Self::Arm64 => Architecture::Arm64,
            _ => Architecture::Amd64,
        }
    }
}

pub fn seen_from_arm64(path: &Path) -> PathBuf {
    PathBuf::from(format!("/machine{}", path.display()))
}

/// Makes a kernel ready, so that two runs at once do not both fetch it.
pub fn fetch(sh: &Shell, kernel: Kernel) -> Result<()> {
    Image::get(sh, kernel).map(drop)
}

/// Runs `command` in one guest, whose console is this terminal.
pub fn run_attached(sh: &Shell, kernel: Kernel, command: &[String]) -> Result<()> {
    run_with(sh, kernel, command, &[])
}

/// The same on a clock that advances a nanosecond for each instruction, whatever the host is doing.
pub fn run_counting_instructions(sh: &Shell, kernel: Kernel, command: &[String]) -> Result<()> {
    run_with(sh, kernel, command, &["-icount", "shift=0,sleep=off"])
}

fn run_with(sh: &Shell, kernel: Kernel, command: &[String], options: &[&str]) -> Result<()> {
    system::install(sh, &PACKAGES)?;
    let guest = Guest::prepare(sh, kernel, command)?;
    guest
        .qemu(sh, "0")
        .args(options)
        .status()
        .context("starting QEMU")?;
    guest.ensure_success(sh)
}

/// Runs `command` in all the guests at once, and labels each line of their output.
pub fn run_side_by_side(sh: &Shell, kernels: &[Kernel], command: &[String]) -> Result<()> {
    system::install(sh, &PACKAGES)?;
    if kernels.contains(&Kernel::Arm64) {
        system::install(sh, &ARM64_PACKAGES)?;
    }
    let run = |sh: Shell, kernel: Kernel| {
        let guest = Guest::prepare(&sh, kernel, command)?;
        let mut qemu = guest
            .qemu(&sh, HANG_LIMIT)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?;
        for line in BufReader::new(qemu.stdout.take().context("no console")?).split(b'\n') {
            println!(
                "[{:<4}] {}",
                kernel.series(),
                String::from_utf8_lossy(&line?).trim_end()
            );
        }
        qemu.wait()?;
        guest.ensure_success(&sh)
    };
    let failures: Vec<_> = thread::scope(|scope| {
        let start = |&kernel| {
            let sh = sh.clone();
            scope.spawn(move || run(sh, kernel))
        };
        let guests: Vec<_> = kernels.iter().map(start).collect();
        let outcomes = guests
            .into_iter()
            .map(|guest| guest.join().expect("a guest's thread panicked"));
        outcomes
            .filter_map(|outcome| Some(format!("{:#}", outcome.err()?)))
            .collect()
    });
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

struct Guest {
    kernel: Kernel,
    image: Image,
    /// Holds the guest's command and then its exit status.
    exchange: xshell::TempDir,
}

impl Guest {
    fn prepare(sh: &Shell, kernel: Kernel, command: &[String]) -> Result<Self> {
        let image = Image::get(sh, kernel)?;
        let exchange = sh.create_temp_dir()?;
        let in_guest = |path: &Path| match kernel {
            Kernel::Arm64 => seen_from_arm64(path).display().to_string(),
            _ => path.display().to_string(),
        };
        let mut variables = vec![("MODULES", in_guest(&image.modules))];
        for name in [
            "NETTRACE_BINARY",
            "NETTRACE_KUBERNETES",
            "NETTRACE_LAB_MATRIX",
            "NO_COLOR",
            "TERM",
        ] {
            variables.extend(sh.var(name).ok().map(|value| (name, value)));
        }
        // Neighbouring seeds make the guests sample different IP families.
        let seed: u64 = sh
            .var("NETTRACE_LAB_SEED")
            .map_or(Ok(0), |seed| seed.parse())?;
        variables.push(("NETTRACE_LAB_SEED", (seed + kernel as u64).to_string()));
        let exports = variables
            .iter()
            .map(|(name, value)| format!("export {name}={}\n", quoted(value)));
        let words: Vec<_> = command.iter().map(|word| quoted(word)).collect();
        let directory = quoted(&in_guest(&sh.current_dir()));
        let job = format!(
            "{}cd {directory}\nset -- {}\n",
            exports.collect::<String>(),
            words.join(" ")
        );
        sh.write_file(exchange.path().join("run.sh"), job + include_str!("run.sh"))?;
        Ok(Self {
            kernel,
            image,
            exchange,
        })
    }

    /// A `limit` of "0" is none.
    fn qemu(&self, sh: &Shell, limit: &str) -> Command {
        let (
            Image {
                kernel, initramfs, ..
            },
            exchange,
        ) = (&self.image, self.exchange.path());
        let (board, console) = match self.kernel {
            // `max` has pointer authentication, which is very slow to emulate.
            Kernel::Arm64 => (&["-machine", "virt", "-cpu", "cortex-a72"][..], "ttyAMA0"),
            _ => (&["-cpu", "max"][..], "ttyS0"),
        };
        let mut arguments = format!(
            "console={console} quiet loglevel=2 panic=-1 mitigations=off nettrace_lab=guest"
        );
        if let Some(programs) = &self.image.programs {
            arguments += &format!(" programs=\"{}\"", programs.display());
        }
        let machine = self.kernel.architecture().machine();
        cmd!(
            sh,
            "timeout --foreground {limit} qemu-system-{machine} -accel tcg {board...} -m 2G -nic none
             -nodefaults -no-reboot -display none -serial stdio
             -kernel {kernel} -initrd {initramfs} -append {arguments}
             -virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap
             -virtfs local,path={exchange},mount_tag=exchange,security_model=none"
        )
        .into()
    }

    fn ensure_success(&self, sh: &Shell) -> Result<()> {
        let series = self.kernel.series();
        let status = sh.read_file(self.exchange.path().join("status"));
        let status = status
            .ok()
            .with_context(|| format!("Linux {series} crashed or hung"))?;
        ensure!(
            status.trim() == "0",
            "exit status {} on Linux {series}",
            status.trim()
        );
        Ok(())
    }
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
