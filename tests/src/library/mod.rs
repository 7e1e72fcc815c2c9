//! The real C libraries, as clients.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::host::Host;
use crate::question::Question;
use crate::sandbox::SHARED;

#[derive(Clone, Copy, Debug)]
pub enum Library {
    Glibc,
    Musl,
}

/// A program that is linked with one.
#[derive(Clone)]
pub struct Client(PathBuf);

impl Library {
    pub fn client(self) -> Result<Client> {
        let compiler = match self {
            Self::Glibc => "gcc",
            Self::Musl => "musl-gcc",
        };
        let program = Path::new(SHARED).join(format!("{self:?}-client"));
        let source = program.with_extension("c");
        std::fs::write(&source, include_str!("look_up.c"))?;
        let mut command = Command::new(compiler);
        command
            .args(["-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-o"])
            .args([&program, &source]);
        ensure!(command.status()?.success(), "{compiler} failed");
        Ok(Client(program))
    }
}

impl Client {
    /// None if the look-up fails, or if it has not ended within `seconds`.
    pub fn look_up(&self, host: &Host, name: &str, seconds: f64) -> Vec<IpAddr> {
        let printed = host.run(&format!("timeout {seconds} {} {name}", self.0.display()));
        printed
            .unwrap_or_default()
            .lines()
            .flat_map(str::parse)
            .collect()
    }

    /// Starts it in `host` as that pod's application, which gives up after a second.
    pub fn question(self, host: &Host, name: &'static str) -> Result<Question> {
        let (pid, host) = (host.start(&self.0.display().to_string())?, host.clone());
        let works = move || !self.look_up(&host, name, 1.0).is_empty();
        Ok(Question::new(&format!("dns {name}"), works).starting_at(&format!("--pid {pid}")))
    }
}
