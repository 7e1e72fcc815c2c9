//! Runs the binary under test.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::host::Host;
use crate::machine::eventually;
use crate::sandbox::NETTRACE;
use std::sync::{Arc, Mutex};

pub const NOBODY: u32 = 65534;

pub struct Nettrace {
    command: Command,
    host: Host,
}

/// A finished run. `code` is absent if a signal killed it.
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A `--watch` that has attached.
pub struct Watcher {
    child: Child,
    stdout: JoinHandle<()>,
    printed: Arc<Mutex<Vec<u8>>>,
    stderr: Receiver<String>,
}

impl Nettrace {
    /// `arguments` are plain words. They are printed as if typed at the host's prompt.
    pub fn on(host: &Host, arguments: &str) -> Self {
        let words: Vec<_> = arguments.split_whitespace().collect();
        println!("{}# nettrace {}", host.hostname, words.join(" "));
        Self::quietly_on(host, arguments)
    }

    pub fn quietly_on(host: &Host, arguments: &str) -> Self {
        let mut command = Command::new(NETTRACE);
        command
            .args(arguments.split_whitespace())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        for variable in ["NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "RUST_BACKTRACE"] {
            command.env_remove(variable);
        }
        Self {
            command,
            host: host.clone(),
        }
    }

    pub fn as_nobody(self) -> Self {
        self.adjusted(|command| command.uid(NOBODY).gid(NOBODY))
    }

    pub fn limited(self, resource: Resource, soft: u64, hard: u64) -> Self {
        let limit = move || Ok(setrlimit(resource, soft, hard)?);
        // SAFETY: `setrlimit` is one system call, which is safe between fork and exec.
        self.adjusted(|command| unsafe { command.pre_exec(limit) })
    }

    /// Takes away the capability with this number, as a pod's `securityContext` does.
    pub fn without_capability(self, number: libc::c_ulong) -> Self {
        // SAFETY: this `prctl` takes no pointer, and is safe between fork and exec.
        self.adjusted(|command| unsafe {
            command.pre_exec(move || {
                Errno::result(libc::prctl(libc::PR_CAPBSET_DROP, number))?;
                Ok(())
            })
        })
    }

    pub fn adjusted(mut self, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        adjust(&mut self.command);
        self
    }

    pub fn spawn(self) -> Result<Child> {
        let Self { mut command, host } = self;
        host.enter(move || command.spawn().context("starting nettrace"))
    }

    pub fn run(self) -> Result<Run> {
        Run::of(self.spawn()?)
    }

    /// Returns once nettrace says that it is watching.
    pub fn watch(self) -> Result<Watcher> {
        let mut child = self.spawn()?;
        let printed = Arc::default();
        let stdout = drain(
            child.stdout.take().context("no stdout")?,
            Arc::clone(&printed),
        );
        let stderr = BufReader::new(child.stderr.take().context("no stderr")?);
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            stderr
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line + "\n"))
        });
        let watcher = Watcher {
            child,
            stdout,
            stderr: receiver,
            printed,
        };
        watcher
            .wait_for_a_line(|line| line.starts_with("watching"))
            .context("no `watching` line")?;
        Ok(watcher)
    }
}

impl Watcher {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: impl Into<Option<Signal>>) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid().try_into()?), signal)?)
    }

    /// Reads stderr up to a line that fits, which `finish` then leaves out.
    pub fn wait_for_a_line(&self, fits: impl Fn(&str) -> bool) -> Result<()> {
        let mut said = String::new();
        for line in &self.stderr {
            if fits(&line) {
                return Ok(());
            }
            said += &line;
        }
        bail!("nettrace ended, having said: {said}")
    }

    /// Waits for a line on stdout that has all of `words`.
    pub fn await_a_line_with(&self, words: &[&str]) -> Result<()> {
        let has_them = |line: &str| words.iter().all(|word| line.contains(word));
        eventually(&format!("nettrace prints {words:?}"), || {
            text_of(&self.printed).lines().any(has_them)
        })
        .inspect_err(|_| println!("{}", text_of(&self.printed)))
    }

    /// Sends `signal`, if any, and waits for the end.
    pub fn finish(mut self, signal: Option<Signal>) -> Result<Run> {
        self.signal(signal)?;
        let code = self.child.wait()?.code();
        let _ = self.stdout.join();
        Ok(Run {
            code,
            stdout: text_of(&self.printed),
            stderr: self.stderr.iter().collect(),
        })
    }
}

impl Run {
    pub fn of(child: Child) -> Result<Self> {
        let Output {
            status,
            stdout,
            stderr,
        } = child.wait_with_output()?;
        Ok(Self {
            code: status.code(),
            stdout: String::from_utf8(stdout)?,
            stderr: String::from_utf8(stderr)?,
        })
    }

    /// Checks for exit status 2 and a single line, which contains `subject`.
    pub fn refused_about(&self, subject: &str) -> Result<()> {
        let Self {
            code,
            stdout,
            stderr,
        } = self;
        print!("{stdout}{stderr}");
        ensure!(*code == Some(2), "exit status {code:?}, not 2");
        ensure!(stdout.is_empty(), "a refusal belongs on stderr alone");
        ensure!(
            stderr.trim().lines().count() == 1,
            "a refusal is one sentence"
        );
        ensure!(
            stderr.contains(subject),
            "the refusal does not mention {subject}"
        );
        Ok(())
    }
}

/// Reads as the output comes, so that a full pipe never holds nettrace up.
fn drain(mut pipe: impl Read + Send + 'static, printed: Arc<Mutex<Vec<u8>>>) -> JoinHandle<()> {
    thread::spawn(move || {
        let mut chunk = [0; 8192];
        while let Ok(length @ 1..) = pipe.read(&mut chunk) {
            printed
                .lock()
                .expect("no reader panics")
                .extend(&chunk[..length]);
        }
    })
}

fn text_of(printed: &Mutex<Vec<u8>>) -> String {
    String::from_utf8_lossy(&printed.lock().expect("no reader panics")).into_owned()
}
