//! `nettrace watch`, which is given no target.

mod filters;
mod floods;
mod midstream;
mod quiet;
mod terminal;

use std::net::{SocketAddr, UdpSocket};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::cluster::{Lab, WEB};
use lab::conversation::Conversation;
use lab::judge::CAPTURE;
use lab::nettrace::{Nettrace, Watcher};
use lab::report::Report;
use lab::scenario::Scenario;
use lab::server::{Server, bind, echoes, fetches};
use nix::sys::signal::Signal;
use serde_json::Value;
use socket2::Type;

const FIREWALL: &str = "firewall-drop";
const NO_LISTENER: &str = "no-listener";
const BEYOND: &str = "unanswered-beyond-node";
/// The workloads of the lab's client pod, and of its server.
const CLIENT: &str = "default/client";
const SERVER: &str = "kube-system/coredns";

pub fn scenarios() -> Vec<Scenario> {
    let own = [
        Scenario::custom(three_faults_among_healthy_traffic)
            .in_both_families()
            .in_each_guest_too()
            .in_old_guests_too(),
        Scenario::broken(FIREWALL, one_rule_is_told_for_each_workload).routed(),
        Scenario::broken(FIREWALL, first_try_is_dropped),
        Scenario::inconclusive(BEYOND, first_tries_are_lost_beyond_the_node).remote_backend(),
        Scenario::broken(NO_LISTENER, udp_server_dies),
        Scenario::inconclusive(BEYOND, udp_server_elsewhere_falls_silent),
        Scenario::broken(FIREWALL, one_way_flow_meets_a_new_rule),
        Scenario::broken("no-endpoints", service_has_no_pods),
        Scenario::broken("bridge-netfilter-off", reply_is_not_translated),
        Scenario::broken(NO_LISTENER, pod_elsewhere_finds_a_dead_port).overlay(),
    ];
    let others = [
        midstream::scenarios(),
        quiet::scenarios(),
        filters::scenarios(),
        floods::scenarios(),
        terminal::scenarios(),
    ];
    own.into_iter()
        .chain(others.into_iter().flatten())
        .collect()
}

fn start(lab: &Lab, arguments: &str) -> Result<Watcher> {
    Nettrace::on(
        &lab.node,
        &format!("watch {arguments} --json --write {CAPTURE}"),
    )
    .watch()
}

fn stop(watcher: Watcher) -> Result<Report> {
    let run = watcher.finish(Some(Signal::SIGINT))?;
    eprint!("{}", run.stderr);
    Report::of(&run)
}

/// Holds the report to the scenario's expectation, once the watch has printed all of `words`.
fn judge(lab: &Lab, watcher: Watcher, words: &[&str]) -> Result<Report> {
    let printed = (!words.is_empty()).then(|| watcher.await_a_line_with(words));
    let report = stop(watcher)?;
    lab.judge_finished(&report)?;
    printed.transpose().map(|_| report)
}

fn use_the_node(lab: &Lab) -> Result<()> {
    ensure!(
        lab.dns().works() && lab.web().works(),
        "the node is not healthy"
    );
    Ok(())
}

fn row<'a>(report: &'a Report, name: &str) -> Result<&'a Value> {
    let mut rows = report.list("destinations").iter();
    rows.find(|row| row["name"] == name)
        .with_context(|| format!("{name} is not among {}", report.get("destinations")))
}

fn converse(lab: &Lab, server: &lab::host::Host, port: u16) -> Result<Conversation> {
    Conversation::open(
        &lab.client,
        (server.ip(), port).into(),
        server,
        lab.any(port),
    )
}

fn three_faults_among_healthy_traffic(lab: &mut Lab) -> Result<()> {
    let at = |port| SocketAddr::new(lab.local.ip(), port);
    let _walled = Server::web(&lab.local, lab.any(7001))?;
    let wall = lab.add_rule(&lab.node, "forward", "tcp dport 7001 drop")?;
    // It is older than the watch, as most connections are.
    let mut old = converse(lab, &lab.local, 7003)?;
    let watcher = start(lab, "")?;
    use_the_node(lab)?;
    ensure!(
        !fetches(&lab.client, at(7001)) && !fetches(&lab.client, at(7002)),
        "a broken port works"
    );
    let cut = lab.add_rule_to(&lab.node, "inet later", "forward", "tcp dport 7003 drop")?;
    ensure!(!old.takes_a_turn(), "the connection goes on");
    use_the_node(lab)?;
    let faults = [
        (FIREWALL, 7001, Some(&wall)),
        (NO_LISTENER, 7002, None),
        (FIREWALL, 7003, Some(&cut)),
    ];
    for (cause, port, _) in faults {
        watcher.await_a_line_with(&[cause, &format!("\"pod {SERVER}:{port}\"")])?;
    }
    let report = stop(watcher)?;
    lab.check_replay(&report)?;
    report.has("status", "broken")?.has("findings.3", ())?;
    for (cause, port, chain) in faults {
        let destination = format!("pod {SERVER}:{port}");
        let mut findings = report.list("findings").iter();
        let finding = findings
            .find(|it| it["affected"][0]["destination"] == destination)
            .context(destination.clone())?;
        ensure!(
            finding["cause"] == cause
                && finding["rule"]["chain"].as_str() == chain.map(String::as_str),
            "{finding}"
        );
        ensure!(
            finding["affected"][0]["client"] == CLIENT && finding["count"] == 1,
            "{finding}"
        );
        ensure!(
            row(&report, &destination)?["failures"] == 1,
            "{destination} is miscounted"
        );
    }
    let web = row(&report, &format!("{WEB}:80"))?;
    ensure!(
        web["attempts"] == 2 && web["failures"] == 0 && web["latency_p50_us"].is_u64(),
        "{web}"
    );
    Ok(())
}

fn one_rule_is_told_for_each_workload(lab: &mut Lab) -> Result<()> {
    let pods = [lab.add_pod("shop/cart", 3)?, lab.add_pod("shop/cart", 4)?];
    pods.iter()
        .try_for_each(|pod| lab.dns_from(pod).wait_until_it_works())?;
    lab.add_rule(&lab.node, "forward", "tcp dport 8080 drop")?;
    let watcher = start(lab, "")?;
    for pod in [&lab.client, &pods[0], &pods[1]] {
        ensure!(!fetches(pod, lab.web_address()), "the Service works");
    }
    watcher.await_a_line_with(&[CLIENT])?;
    let report = judge(lab, watcher, &["\"client\":\"shop/cart\""])?;
    report
        .has("findings.1", ())?
        .has("findings.0.affected.1.count", 2)?;
    report.finding_has(&[
        ("affected.1.client", "shop/cart"),
        ("affected.1.destination", "default/web:80"),
    ])
}

/// It waits for TCP to try again, as an application does.
fn connects_in_the_end(lab: &Lab) -> Result<()> {
    let (server, patience) = (lab.web_address(), Duration::from_secs(20));
    lab.client
        .enter(|| Ok(std::net::TcpStream::connect_timeout(&server, patience).map(drop)?))
}

const EVERY_OTHER_SYN: &str = "tcp dport 8080 tcp flags syn numgen inc mod 2 == 0";

fn first_try_is_dropped(lab: &mut Lab) -> Result<()> {
    lab.add_rule(&lab.node, "forward", &format!("{EVERY_OTHER_SYN} drop"))?;
    let watcher = start(lab, "")?;
    connects_in_the_end(lab)?;
    let report = judge(lab, watcher, &[FIREWALL])?;
    report
        .has("destinations.0.attempts", 1)?
        .has("destinations.0.failures", 1)
        .map(drop)
}

fn first_tries_are_lost_beyond_the_node(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes(EVERY_OTHER_SYN)?;
    let watcher = start(lab, "")?;
    (0..3).try_for_each(|_| connects_in_the_end(lab))?;
    judge(lab, watcher, &[BEYOND])?.finding_mentions("3 of 3 connections")
}

fn udp_server_dies(lab: &mut Lab) -> Result<()> {
    let (server, address) = (
        Server::echo(&lab.local, lab.any(7000))?,
        (lab.local.ip(), 7000).into(),
    );
    let watcher = start(lab, "")?;
    ensure!(echoes(&lab.client, address), "it does not answer");
    drop(server);
    // This waits until the thread that answered has let go of the port.
    drop(bind(&lab.local, lab.any(7000), Type::DGRAM)?);
    ensure!(!echoes(&lab.client, address), "it still answers");
    judge(lab, watcher, &[NO_LISTENER, "7000/udp"]).map(drop)
}

fn udp_server_elsewhere_falls_silent(lab: &mut Lab) -> Result<()> {
    let (_server, address) = (
        Server::echo(&lab.remote, lab.any(7000))?,
        (lab.remote.ip(), 7000).into(),
    );
    lab::machine::eventually("it answers", || echoes(&lab.client, address))?;
    let watcher = start(lab, "--timeout 1s")?;
    ensure!(
        (0..6).all(|_| echoes(&lab.client, address)),
        "it does not answer"
    );
    lab.lose_between_nodes("udp dport 7000")?;
    ensure!(!echoes(&lab.client, address), "it still answers");
    judge(lab, watcher, &[BEYOND, "7000/udp"])?
        .has("destinations.0.attempts", 7)
        .map(drop)
}

fn one_way_flow_meets_a_new_rule(lab: &mut Lab) -> Result<()> {
    let _sink = bind(&lab.local, lab.any(8125), Type::DGRAM)?;
    let sender = UdpSocket::from(bind(&lab.client, lab.any(0), Type::DGRAM)?);
    let send = || {
        (0..50).try_for_each(|_| {
            sender
                .send_to(b"metric", (lab.local.ip(), 8125))
                .map(|_| sleep(Duration::from_millis(4)))
        })
    };
    let watcher = start(lab, "")?;
    send()?;
    let chain = lab.add_rule(&lab.node, "forward", "udp dport 8125 drop")?;
    send()?;
    let report = judge(lab, watcher, &[FIREWALL, "8125/udp"])?;
    report.finding_has(&[("rule.chain", &chain)])?;
    let capture = std::fs::read_to_string(CAPTURE)?;
    let passed = capture
        .lines()
        .filter(|line| line.contains(":8125") && line.contains("\"transmit\""))
        .count();
    ensure!(
        passed <= 32,
        "{passed} sightings of a flow that worked were sent up"
    );
    Ok(())
}

fn service_has_no_pods(lab: &mut Lab) -> Result<()> {
    lab.edit_service(WEB, |service| service.endpoints.clear())?;
    let watcher = start(lab, "")?;
    ensure!(!lab.web().works(), "the Service works");
    judge(lab, watcher, &["no-endpoints"])?.finding_has(&[("service", WEB)])
}

fn reply_is_not_translated(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    let watcher = start(lab, "")?;
    ensure!(!lab.dns().works() && !lab.web().works(), "the node works");
    let report = judge(lab, watcher, &["bridge-netfilter-off", "web:80"])?;
    report
        .has("findings.1", ())?
        .finding_mentions("kube-dns:53/udp")
}

fn pod_elsewhere_finds_a_dead_port(lab: &mut Lab) -> Result<()> {
    let watcher = start(lab, "")?;
    ensure!(
        fetches(&lab.remote, lab.web_backend()),
        "the tunnel does not work"
    );
    ensure!(
        !fetches(&lab.remote, (lab.local.ip(), 7002).into()),
        "something listens there"
    );
    let report = judge(lab, watcher, &[NO_LISTENER])?;
    report
        .has("destinations.0.incoming", true)?
        .finding_has(&[("affected.0.client", &lab.remote.ip().to_string())])
}
