//! A machine that can run kubelet. Unlike the lab's hosts, it has its own processes and cgroups,
//! as a kind node does, and cannot change the real machine's files or kernel settings.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::cgroups::Cgroup;
use super::tools::PATH;
use crate::artifacts;

const CONFINE: &str = include_str!("confine.sh");

pub struct Machine {
    pub name: &'static str,
    /// `unshare`, which holds the namespaces. The machine ends with it.
    holder: Child,
    cgroup: Cgroup,
}

impl Machine {
    pub fn start(name: &'static str, parent: &Cgroup) -> Result<Self> {
        let cgroup = parent.child(name);
        cgroup.create()?;
        let mut holder = in_cgroup(&cgroup)
            .args([
                "unshare", "--mount", "--net", "--uts", "--ipc", "--cgroup", "--pid",
            ])
            .args([
                "--kill-child",
                "--mount-proc",
                "sh",
                "-c",
                CONFINE,
                "confine",
                name,
            ])
            .stdout(Stdio::piped())
            .spawn()?;
        let mut said = String::new();
        BufReader::new(holder.stdout.take().context("no stdout")?).read_line(&mut said)?;
        let machine = Self {
            name,
            holder,
            cgroup,
        };
        ensure!(said == "ready\n", "{name} could not be confined");
        machine.cgroup.adopt(machine.pid())?;
        machine.shell("ip link set lo up")?;
        Ok(machine)
    }

    /// A process in its network namespace.
    pub fn pid(&self) -> u32 {
        self.holder.id()
    }

    /// Add the program and its arguments.
    pub fn command(&self) -> Command {
        let mut launcher = plain("env");
        // Under nohup, nettrace would inherit an ignored SIGHUP and outlive a test's hang-up.
        launcher.arg("--default-signal");
        self.enter(launcher)
    }

    pub fn shell(&self, script: &str) -> Result<String> {
        self.feed(script, "")
    }

    /// Runs `script` with `input` on standard input, and returns what it printed.
    pub fn feed(&self, script: &str, input: &str) -> Result<String> {
        let mut command = self.command();
        command.args(["sh", "-ec", script]).stdin(Stdio::piped());
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        child
            .stdin
            .take()
            .context("no stdin")?
            .write_all(input.as_bytes())?;
        let output = child.wait_with_output()?;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        ensure!(
            output.status.success(),
            "on {}, `{script}` failed: {stdout}{stderr}",
            self.name
        );
        Ok(stdout.into_owned())
    }

    pub fn write(&self, path: &str, contents: &str) -> Result<()> {
        self.feed(
            &format!("mkdir -p \"$(dirname {path})\"; cat >{path}"),
            contents,
        )
        .map(drop)
    }

    /// Starts a program that runs until the machine ends, or [`Self::stop_daemon`].
    pub fn start_daemon(&self, command_line: &str) -> Result<()> {
        let program = command_line.split(' ').next().unwrap_or_default();
        let log = File::create(artifacts::path(&format!("{}-{program}.log", self.name)))?;
        let script = format!("{command_line} & echo $! >/run/{program}.pid");
        let mut command = self.enter(in_cgroup(&self.cgroup.for_daemons()));
        let status = command
            .args(["sh", "-c", &script])
            .stdout(log.try_clone()?)
            .stderr(log)
            .status()?;
        ensure!(status.success(), "{program} did not start on {}", self.name);
        Ok(())
    }

    pub fn stop_daemon(&self, program: &str) -> Result<()> {
        let script = format!(
            "read -r pid </run/{program}.pid; kill -KILL $pid; while [ -d /proc/$pid ]; do sleep 0.1; done"
        );
        self.shell(&script).map(drop)
    }

    fn enter(&self, mut launcher: Command) -> Command {
        let pid = self.pid().to_string();
        launcher.args([
            "nsenter", "--target", &pid, "--mount", "--net", "--uts", "--ipc", "--cgroup",
        ]);
        launcher
            .arg(format!("--pid=/proc/{pid}/ns/pid_for_children"))
            .arg("--");
        launcher
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}

fn plain(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs([("PATH", PATH), ("HOME", "/run"), ("TMPDIR", "/run/tmp")]);
    command.current_dir("/").stdin(Stdio::null());
    command
}

/// Runs its arguments as a command, after joining the cgroup.
fn in_cgroup(cgroup: &Cgroup) -> Command {
    let script =
        r#"while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@""#;
    let mut command = plain("sh");
    command
        .args(["-ec", script, "join"])
        .args(&cgroup.0)
        .arg("--");
    command
}
