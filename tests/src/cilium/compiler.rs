//! Compiles the programs for each endpoint and configuration, as Cilium's agent does.

use std::env::consts::ARCH;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::bpf::Instruction;
use crate::sandbox::SHARED;

const CLANG: &str = "clang-14";

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("programs/", $name)))),*] };
}

const SOURCES: [(&str, &str); 10] = sources![
    "answers.h",
    "connections.h",
    "delivery.h",
    "endpoint.c",
    "host.c",
    "kernel.h",
    "packet.h",
    "policy.h",
    "services.h",
    "socket.c"
];

/// A macro's name and value.
pub type Setting = (&'static str, u64);

/// An ELF file.
pub struct Object(Vec<u8>);

impl Object {
    pub fn compile(source: &str, settings: &[Setting]) -> Result<Self> {
        let directory = Path::new(SHARED).join("cilium");
        fs::create_dir_all(&directory)?;
        for (name, text) in SOURCES {
            fs::write(directory.join(name), text)?;
        }
        let output = Command::new(CLANG)
            .args(["--target=bpfel", "-O2", "-Wall", "-Werror", "-c", "-o-"])
            .arg(format!("-idirafter/usr/include/{ARCH}-linux-gnu"))
            .args(
                settings
                    .iter()
                    .map(|(name, value)| format!("-D{name}={value}")),
            )
            .arg(directory.join(source))
            .output()
            .with_context(|| format!("the stand-in for Cilium needs {CLANG}"))?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(Self(output.stdout))
    }

    pub fn code(&self, section: &str) -> Result<Vec<Instruction>> {
        // Offsets in `Elf64_Ehdr`, and then in `Elf64_Shdr`.
        let header = |index| self.number(40, 8) + 64 * index;
        let contents =
            |header| &self.0[self.number(header + 24, 8)..][..self.number(header + 32, 8)];
        let (names, wanted) = (contents(header(self.number(62, 2))), format!("{section}\0"));
        let found = (0..self.number(60, 2))
            .map(header)
            .find(|&header| names[self.number(header, 4)..].starts_with(wanted.as_bytes()));
        let code = contents(found.with_context(|| format!("no section {section}"))?);
        Ok((code.as_chunks().0.iter())
            .map(Instruction::from_bytes)
            .collect())
    }

    fn number(&self, offset: usize, size: usize) -> usize {
        let bytes = self.0[offset..][..size].iter().rev();
        bytes.fold(0, |number, &byte| number << 8 | usize::from(byte))
    }
}
