//! The systems that nettrace is built for, and how this machine builds for each.

use std::env::consts;
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use crate::{cargo, system, toolchain};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::Amd64
    };

    /// As the kernel, compilers and QEMU call it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

/// As Debian, Kubernetes and image registries call it.
impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}

/// This machine's system, as Kubernetes calls it.
pub fn host_system() -> &'static str {
    if consts::OS == "macos" {
        "darwin"
    } else {
        consts::OS
    }
}

/// Like [`cargo::executable`], for this machine's system on `architecture`. On Linux it is static.
pub fn executable(sh: &Shell, architecture: Architecture, arguments: &[&str]) -> Result<PathBuf> {
    let machine = architecture.machine();
    let mut settings = Vec::new();
    let target = if host_system() == "darwin" {
        format!("{machine}-apple-darwin")
    } else {
        // Packed relocations save over a megabyte.
        let mut flags =
            "-Ctarget-feature=+crt-static -Clink-arg=-Wl,-z,pack-relative-relocs".to_owned();
        if architecture != Architecture::HOST {
            let compiler = format!("gcc-{}-linux-gnu", machine.replace('_', "-"));
            system::install(sh, &[&compiler, &format!("libc6-dev-{architecture}-cross")])?;
            flags += &format!(" -Clinker={machine}-linux-gnu-gcc");
        }
        settings.push(sh.push_env("RUSTFLAGS", flags));
        format!("{machine}-unknown-linux-gnu")
    };
    settings.extend(toolchain::provide_std(sh, &target)?);
    // Naming the target keeps the flags from build scripts and macros, which cannot be static.
    cargo::executable(
        sh,
        &[arguments, &["--locked", "--target", &target]].concat(),
    )
}
