//! The table that `watch` keeps on a terminal.

use std::fs::File;
use std::io::Read;

use anyhow::{Result, ensure};
use lab::cluster::Lab;
use lab::nettrace::{Nettrace, Run};
use lab::scenario::Scenario;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::use_the_node;

pub fn scenarios() -> Vec<Scenario> {
    vec![Scenario::custom(table_is_live_and_then_erased).once()]
}

fn table_is_live_and_then_erased(lab: &mut Lab) -> Result<()> {
    let terminal = nix::pty::openpty(None, None)?;
    let nettrace = Nettrace::on(&lab.node, "watch --redact --duration 60s");
    let child = nettrace
        .adjusted(|command| command.stderr(terminal.slave).env("TERM", "xterm"))
        .spawn()?;
    let (mut screen, mut shown) = (File::from(terminal.master), Vec::new());
    let mut await_words = |words: &str| {
        let mut byte = [0];
        while !shown.ends_with(words.as_bytes()) {
            screen.read_exact(&mut byte)?;
            shown.push(byte[0]);
        }
        anyhow::Ok(())
    };
    await_words("watching every connection")?;
    use_the_node(lab)?;
    ["Attempts", "Failures", "Median", ":80"]
        .into_iter()
        .try_for_each(&mut await_words)?;
    kill(Pid::from_raw(child.id().try_into()?), Signal::SIGINT)?;
    let report = Run::of(child)?.stdout;
    // It ends with an error, once nettrace has closed the terminal.
    let _ = screen.read_to_end(&mut shown);
    let shown = String::from_utf8(shown)?;
    ensure!(
        shown.ends_with("\r\x1b[J"),
        "the table was left on the screen"
    );
    ensure!(!shown.contains("default/web"), "the table is not redacted");
    ensure!(
        report.contains("Attempts") && !report.contains('\x1b'),
        "{report}"
    );
    Ok(())
}
