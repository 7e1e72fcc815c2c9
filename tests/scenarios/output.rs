//! What reaches the operator's terminal. The judge checks the width of every scenario's text.

use std::fs::File;
use std::io::Read;

use anyhow::{Result, ensure};
use lab::cluster::Lab;
use lab::judge::CAPTURE;
use lab::nettrace::Nettrace;
use lab::report::Report;
use lab::scenario::Scenario;
use nix::pty::openpty;

const ESCAPE: char = '\x1b';

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::custom(replay_repeats_the_live_text_and_json).in_guests_too(),
        Scenario::custom(verbose_shows_more_hops),
        Scenario::custom(colour_only_on_a_terminal_that_wants_it),
        Scenario::custom(a_terminal_is_told_what_the_run_waits_for),
        Scenario::broken("firewall-drop", escapes_in_a_comment_stay_text),
    ]
}

fn replay_repeats_the_live_text_and_json(lab: &mut Lab) -> Result<()> {
    lab.add_rule(&lab.node, "forward", "udp sport 53 drop")?;
    let arguments = format!("{} --write {CAPTURE}", lab.dns().arguments());
    let (live, replayed) = (Nettrace::on(&lab.node, &arguments).run()?, lab.replay("")?);
    ensure!(
        live.code == Some(1) && replayed.code == Some(1),
        "{}{}",
        live.stderr,
        replayed.stderr
    );
    ensure!(
        live.stdout == replayed.stdout,
        "live:\n{}\nreplayed:\n{}",
        live.stdout,
        replayed.stdout
    );
    let live = Report::of(&Nettrace::on(&lab.node, &format!("{arguments} --json")).run()?)?;
    ensure!(
        live == Report::of(&lab.replay("--json")?)?,
        "the JSON reports differ"
    );
    Ok(())
}

fn verbose_shows_more_hops(lab: &mut Lab) -> Result<()> {
    lab.observe(&lab.dns())?;
    let (folded, verbose) = (lab.replay("")?.stdout, lab.replay("-v")?.stdout);
    ensure!(
        verbose.lines().count() > folded.lines().count(),
        "-v added nothing:\n{verbose}"
    );
    Ok(())
}

fn on_a_terminal(lab: &Lab, variables: &[(&str, &str)]) -> Result<String> {
    let terminal = openpty(None, None)?;
    let mut nettrace = Nettrace::on(&lab.node, &lab.dns().arguments())
        .adjusted(|command| {
            command
                .stdout(terminal.slave)
                .env("TERM", "xterm")
                .envs(variables.to_vec())
        })
        .spawn()?;
    let mut text = Vec::new();
    // A terminal reports its end as an error.
    let _ = File::from(terminal.master).read_to_end(&mut text);
    ensure!(nettrace.wait()?.success(), "DNS works, but nettrace failed");
    Ok(String::from_utf8(text)?)
}

fn colour_only_on_a_terminal_that_wants_it(lab: &mut Lab) -> Result<()> {
    ensure!(
        on_a_terminal(lab, &[])?.contains(ESCAPE),
        "no colour on a terminal"
    );
    ensure!(
        !on_a_terminal(lab, &[("NO_COLOR", "1")])?.contains(ESCAPE),
        "colour despite NO_COLOR"
    );
    Ok(())
}

fn a_terminal_is_told_what_the_run_waits_for(lab: &mut Lab) -> Result<()> {
    lab.serve_pages()?;
    let arguments = lab
        .url("http://web.default/stuck")
        .with("--timeout 2s")
        .arguments();
    let terminal = openpty(None, None)?;
    let mut nettrace = Nettrace::on(&lab.node, &arguments)
        .adjusted(|command| command.stderr(terminal.slave).env("TERM", "xterm"))
        .spawn()?;
    let mut text = Vec::new();
    let _ = File::from(terminal.master).read_to_end(&mut text);
    nettrace.wait()?;
    let text = String::from_utf8(text)?;
    ensure!(
        text.contains("to answer the GET") && text.ends_with("\r\x1b[K"),
        "{text:?}"
    );
    Ok(())
}

/// A pipe would hide the fault, since colour is stripped there; so colour is forced.
fn escapes_in_a_comment_stay_text(lab: &mut Lab) -> Result<()> {
    let (clear_screen, set_title) = ("\x1b[2J", "\x1b]0;title\x07");
    let comment = format!("before{clear_screen}{set_title}after");
    let rule = format!("-I FORWARD -p udp --dport 53 -m comment --comment \"{comment}\" -j DROP");
    lab.add_iptables(lab.proxy.mode, "filter", &rule)?;
    lab.diagnose(&lab.dns())?
        .mentions("findings.0.rule.text", "before")?;
    let replay = Nettrace::on(&lab.node, &format!("replay {CAPTURE} -v"));
    let text = replay
        .adjusted(|command| command.env("CLICOLOR_FORCE", "1"))
        .run()?
        .stdout;
    ensure!(text.contains("before"), "the comment is not shown");
    ensure!(
        !text.contains(clear_screen) && !text.contains("\x1b]"),
        "the comment reached the terminal"
    );
    Ok(())
}
