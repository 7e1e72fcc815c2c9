//! Asks both nodes at once, and joins their captures.

use std::fs;
use std::os::unix::fs::chown;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::cluster::Lab;
use crate::judge::{CAPTURE, check_text, keep};
use crate::nettrace::{NOBODY, Nettrace};
use crate::question::Question;
use crate::report::Report;

pub const PEER_CAPTURE: &str = "/run/lab/peer-capture";

impl Lab {
    /// Puts `question` to the node while the peer watches `watched`, such as `dns`.
    pub fn capture_on_both(&self, question: &Question, watched: &str) -> Result<()> {
        match self.expectation.is_healthy() {
            true => question.wait_until_it_works()?,
            false => ensure!(
                !question.works(),
                "the fault did not stop an ordinary client"
            ),
        }
        let arguments = format!("{watched} --watch --deep --write {PEER_CAPTURE}");
        let peer = Nettrace::on(&self.peer, &arguments).watch()?;
        let node = Nettrace::on(
            &self.node,
            &format!("{} --write {CAPTURE}", question.arguments()),
        );
        if question.has_option("--watch") {
            let watcher = node.watch()?;
            question.works();
            // A request younger than a second may still be on its way.
            std::thread::sleep(std::time::Duration::from_millis(1100));
            watcher.finish(question.stop_signal)?;
        } else {
            node.run()?;
        }
        peer.finish(Some(Signal::SIGTERM)).map(drop)
    }

    /// Joins the two captures as an ordinary user, and holds the report to the expectation.
    pub fn join(&self) -> Result<Report> {
        for (path, extension) in [(CAPTURE, "capture"), (PEER_CAPTURE, "peer-capture")] {
            chown(path, Some(NOBODY), None)?;
            keep(extension, &fs::read(path)?)?;
        }
        let replay = |arguments: String| Nettrace::on(&self.outside, &arguments).as_nobody().run();
        let text = replay(format!("replay {CAPTURE} {PEER_CAPTURE}"))?;
        print!("{}{}", text.stdout, text.stderr);
        // The other order, which must make no difference.
        let report = Report::of(&replay(format!("replay {PEER_CAPTURE} {CAPTURE} --json"))?)?;
        check_text(&text.stdout, &report)?;
        self.expectation.check(&report)?;
        Ok(report)
    }

    pub fn diagnose_across(&self, question: &Question, watched: &str) -> Result<Report> {
        self.capture_on_both(question, watched)?;
        self.join()
    }
}

/// Rewrites the peer's capture, for what two namespaces of one kernel cannot differ in.
pub fn edit_peer_capture(edit: impl FnOnce(&mut Vec<Value>)) -> Result<()> {
    let text = fs::read_to_string(PEER_CAPTURE)?;
    let mut records = text
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?;
    edit(&mut records);
    let lines = records.iter().map(|record| format!("{record}\n"));
    Ok(fs::write(PEER_CAPTURE, lines.collect::<String>())?)
}
