//! The node changes, or nettrace's own surroundings fail, while it runs.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use lab::cluster::Lab;
use lab::judge::CAPTURE;
use lab::machine::{eventually, modprobe};
use lab::nettrace::Nettrace;
use lab::question::Question;
use lab::report::Report;
use lab::sandbox::mount_new;
use lab::scenario::Scenario;
use nix::sys::signal::Signal;

use crate::overload::{end, watch};

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = [
        Scenario::custom(pods_come_and_go),
        Scenario::custom(interface_is_renamed).routed(),
        Scenario::custom(ruleset_is_replaced_again_and_again),
        Scenario::custom(rule_is_gone_before_the_node_is_read),
        Scenario::custom(module_is_loaded_meanwhile).in_guests_only(),
        Scenario::custom(light_watch_goes_deep_for_a_rule).in_guests_too(),
        Scenario::broken("firewall-drop", two_run_at_once),
        Scenario::healthy(tcpdump_is_running),
        Scenario::broken("firewall-drop", tcpdump_is_running_and_a_rule_drops),
        Scenario::custom(stdout_is_closed),
        Scenario::custom(disk_fills_up),
    ];
    scenarios.map(Scenario::once).into()
}

pub fn capture_mentions(words: &str) -> Result<()> {
    let has_them = || fs::read_to_string(CAPTURE).is_ok_and(|text| text.contains(words));
    eventually(&format!("the capture mentions {words}"), has_them)
}

fn pods_come_and_go(lab: &mut Lab) -> Result<()> {
    let watcher = watch(lab, &format!("--timeout 1s --write {CAPTURE}"))?;
    for host in 100..104 {
        let pod = lab.add_pod("default/visitor", host)?;
        lab.dns_from(&pod).wait_until_it_works()?;
        lab.delete_pod(&pod)?;
    }
    let stayer = lab.add_pod("default/stayer", 110)?;
    capture_mentions(&stayer.name)?;
    let chain = lab.add_rule(&stayer, "input", "udp sport 53 drop")?;
    ensure!(!lab.dns_from(&stayer).works(), "the rule let the reply in");
    let report = end(watcher)?;
    report.has("findings.1", ())?;
    report.finding_has(&[("place.pod", &stayer.name), ("rule.chain", &chain)])
}

fn interface_is_renamed(lab: &mut Lab) -> Result<()> {
    let watcher = watch(lab, "")?;
    let (veth, address) = (&lab.client.veth, lab.client.ip());
    lab.node.configure(&format!(
        "link set {veth} down\nlink set {veth} name renamed up\nroute replace {address} dev renamed"
    ))?;
    lab.dns().wait_until_it_works()?;
    lab.add_rule(&lab.node, "forward", "iifname renamed udp dport 53 drop")?;
    ensure!(!lab.dns().works(), "the rule let the query through");
    end(watcher)?.finding_has(&[("cause", "firewall-drop"), ("place.interface", "renamed")])
}

fn ruleset_is_replaced_again_and_again(lab: &mut Lab) -> Result<()> {
    let mut load = lab.load()?;
    load.per_second = Some(300);
    let watcher = watch(lab, "--deep")?;
    let traffic = load.in_the_background();
    for _ in 0..10 {
        lab.sync()?;
    }
    traffic.stop()?;
    end(watcher)?.has("status", "healthy").map(drop)
}

/// By the time nettrace looks, the dropping rule's handle belongs to one that accepts.
fn rule_is_gone_before_the_node_is_read(lab: &mut Lab) -> Result<()> {
    let table = |verdict| {
        format!(
            "add table inet wall\ndelete table inet wall
             table inet wall {{ chain way {{ type filter hook forward priority 0; udp dport 53 {verdict}; }}; }}"
        )
    };
    lab.node.nft(&table("drop"))?;
    let watcher = watch(lab, "--deep")?;
    watcher.signal(Signal::SIGSTOP)?;
    ensure!(!lab.dns().works(), "the rule let the query through");
    lab.node.nft(&table("accept"))?;
    watcher.signal(Signal::SIGCONT)?;
    let report = end(watcher)?;
    report.finding_has(&[
        ("cause", "firewall-drop"),
        ("rule.text", "udp dport 53 drop"),
    ])
}

fn module_is_loaded_meanwhile(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    let watcher = watch(lab, "")?;
    watcher.signal(Signal::SIGSTOP)?;
    ensure!(!lab.dns().works(), "the reply was translated");
    modprobe(&["br_netfilter"])?;
    watcher.signal(Signal::SIGCONT)?;
    lab.dns().wait_until_it_works()?;
    let report = end(watcher)?;
    report
        .has("findings.1", ())?
        .finding_has(&[("cause", "bridge-netfilter-off")])
}

/// Matching cannot tell which of the two rules it is, and they have no counters.
fn light_watch_goes_deep_for_a_rule(lab: &mut Lab) -> Result<()> {
    lab.add_rule(&lab.node, "forward", "udp dport 53 meta priority 7:7 drop")?;
    let chain = lab.add_rule(&lab.node, "forward", "udp dport 53 meta priority none drop")?;
    let watcher = watch(lab, &format!("--write {CAPTURE}"))?;
    let is_traced = || {
        fs::read_to_string(CAPTURE).is_ok_and(|text| {
            text.contains(r#""verdict":"drop"}"#) && text.contains(r#""base_chain""#)
        })
    };
    eventually("a drop is traced", || !lab.dns().works() && is_traced())?;
    let report = end(watcher)?;
    report
        .has("findings.1", ())?
        .has("findings.0.rule.inferred", false)?;
    ensure!(
        report.get("visibility.rule_trace") != "none",
        "the report hides that rules were traced"
    );
    report.finding_has(&[("rule.chain", &chain), ("confidence", "proven")])
}

fn two_run_at_once(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(&lab.node, "forward", "udp dport 53 drop")?;
    let watcher = watch(lab, "--deep")?;
    lab.diagnose(&lab.dns())?
        .finding_has(&[("rule.chain", &chain)])?;
    end(watcher)?
        .has("findings.1", ())?
        .finding_has(&[("rule.chain", &chain)])
}

/// The kernel reports its copies as drops, and a promiscuous bridge passes up frames for others.
fn with_tcpdump(lab: &Lab, check: impl Fn(&Question) -> Result<()>) -> Result<()> {
    let mut command = Command::new("tcpdump");
    command.args([
        "-Z",
        "root",
        "-n",
        "-w",
        "/dev/null",
        "-i",
        lab.plan.bridge,
        "port",
        "53",
    ]);
    let mut tcpdump = lab
        .node
        .enter(move || Ok(command.stderr(Stdio::piped()).spawn()?))?;
    let mut said = BufReader::new(tcpdump.stderr.take().context("no stderr")?);
    let mut line = String::new();
    said.read_line(&mut line)?;
    ensure!(line.contains("listening"), "{line}");
    check(&lab.dns())?;
    check(&lab.dns().watched())?;
    Ok(tcpdump.kill()?)
}

fn tcpdump_is_running(lab: &mut Lab) -> Result<()> {
    with_tcpdump(lab, |question| lab.diagnose(question).map(drop))
}

fn tcpdump_is_running_and_a_rule_drops(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(&lab.node, "forward", "udp sport 53 drop")?;
    with_tcpdump(lab, |question| {
        lab.diagnose(question)?
            .finding_has(&[("rule.chain", &chain)])
    })
}

fn stdout_is_closed(lab: &mut Lab) -> Result<()> {
    lab.add_rule(&lab.node, "forward", "udp dport 53 drop")?;
    for arguments in ["dns", "dns --watch"] {
        let mut child = Nettrace::on(&lab.node, arguments).spawn()?;
        drop(child.stdout.take());
        let has_ended =
            || !lab.dns().works() && child.try_wait().is_ok_and(|status| status.is_some());
        eventually("nettrace ends with nobody to read it", has_ended)?;
        let output = child.wait_with_output()?;
        ensure!(output.status.code() == Some(1), "{output:?}");
    }
    Ok(())
}

fn disk_fills_up(lab: &mut Lab) -> Result<()> {
    let load = lab.load()?;
    lab.node.enter(|| mount_new("tmpfs", "/var/log"))?;
    lab.node.run("mount -o remount,size=1m /var/log")?;
    let watcher = watch(lab, "--write /var/log/capture")?;
    load.run(|sent| sent < 1000)?;
    watcher.wait_for_a_line(|line| line.contains("No space left"))?;
    let run = watcher.finish(Some(Signal::SIGINT))?;
    ensure!(
        run.code == Some(2) && run.stderr.contains("No space left"),
        "{}",
        run.stderr
    );
    ensure!(
        run.stdout.contains(r#""status":"healthy""#),
        "the verdict was lost with the capture"
    );
    Nettrace::on(&lab.node, "dns --watch --html /var/log/page")
        .run()?
        .refused_about("No space left")?;
    let replayed = Report::of(&Nettrace::on(&lab.node, "replay /var/log/capture --json").run()?)?;
    replayed
        .has("status", "healthy")?
        .mentions("notes", "cut short")
        .map(drop)
}
