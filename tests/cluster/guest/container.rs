//! A real program in one of the lab's pods, with this test as its container runtime.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Result, bail, ensure};
use lab::kubelet::Pod;

use crate::artifacts;
use crate::setup::tools::PATH;
use crate::setup::wait::until;

pub struct Container {
    pod: Pod,
    child: Child,
    output: PathBuf,
}

impl Container {
    /// `arguments` are plain words.
    pub fn start(pod: &Pod, program: &str, arguments: &str) -> Result<Self> {
        let output = artifacts::path(&format!("{program}.log"));
        let file = File::create(&output)?;
        let mut command = Command::new(program);
        command
            .args(arguments.split_whitespace())
            .env_clear()
            .env("PATH", PATH);
        command.stdout(file.try_clone()?).stderr(file);
        let child = pod.enter(move || Ok(command.spawn()?))?;
        Ok(Self {
            pod: pod.clone(),
            child,
            output,
        })
    }

    pub fn wait_for(&mut self, words: &str) -> Result<()> {
        let ending = until(&format!("{} logs {words:?}", self.pod.name), || {
            let ending = self.child.try_wait()?;
            let log = fs::read_to_string(&self.output)?;
            ensure!(
                log.contains(words) || ending.is_some(),
                "its log is:\n{log}"
            );
            Ok(ending.map(|status| format!("{status}\n{log}")))
        })?;
        ending.map_or(Ok(()), |ending| {
            bail!("{} ended with {ending}", self.pod.name)
        })
    }

    /// Copies its output so far to where kubelet keeps it.
    pub fn publish_log(&self) -> Result<()> {
        let log = fs::read_to_string(&self.output)?;
        self.pod.log(&log.lines().collect::<Vec<_>>())
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
