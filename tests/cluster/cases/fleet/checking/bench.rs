//! `cargo xtask bench check`. It prints figures, and judges only the answers.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lab::report::Report;
use lab::sandbox::NETTRACE;
use serde_json::Value;

use super::{await_rules, server, service};
use crate::ask::ask_with;
use crate::cluster::Cluster;
use crate::setup::control_plane::PKI;
use crate::setup::wait::until;

const SERVICES: usize = 500;
const RUNS: usize = 5;
const APPS: usize = 4;
const PEAK_FILE: &str = "/run/peak-kibibytes";

/// A Service's name, and the cause that its finding must have.
type Fault = (String, &'static str);

pub fn run(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let mut pods = Vec::new();
    for node in ["node-1", "node-2"] {
        for app in (0..APPS).map(|number| format!("app-{number}")) {
            pods.push(server(&app, &format!("{app}-{node}"), node, &["8080"]));
        }
        let (app, ports) = (format!("odd-{node}"), ["8080", "127.0.0.1:7000", "9090"]);
        pods.push(server(&app, &app, node, &ports));
    }
    cluster.add_visitors(&mut pods)?;

    let (faults, mut broken): (Vec<_>, Vec<_>) = faults().into_iter().unzip();
    let existing = cluster.control.get("services --all-namespaces")?;
    let existing = existing["items"].as_array().map_or(0, Vec::len);
    let names = (existing + faults.len()..SERVICES).map(|number| format!("service-{number}"));
    let names = names.chain(faults.iter().map(|(name, _)| name.clone()));
    let working =
        |(number, name): (_, String)| service(&name, &format!("app-{}", number % APPS), "http");
    cluster.send_visitors(&mut Vec::from_iter(names.enumerate().map(working)))?;
    measure(cluster, &[])?;

    let names = Vec::from_iter(faults.iter().map(|(name, _)| name.as_str()));
    cluster
        .control
        .kubectl(&format!("delete services {}", names.join(" ")))?;
    cluster.send_visitors(&mut broken)?;
    await_rules(
        cluster,
        names[names.len() - 1],
        &["odd-node-1", "odd-node-2"],
    )?;
    for node in &cluster.nodes {
        let pod = cluster.control.get(&format!("pod odd-{}", node.name))?;
        let address = pod["status"]["podIP"].as_str().context("no address")?;
        node.add_firewall(
            "forward",
            &format!("ip daddr {address} tcp dport 9090 drop"),
        )?;
    }
    measure(cluster, &faults)
}

/// Five kinds on each node, with the Service that has each.
fn faults() -> Vec<(Fault, Value)> {
    let on = |node| {
        let app = format!("odd-{node}");
        let fault = |kind, cause, app: &str, target: Value| {
            let name = format!("{kind}-{node}");
            let service = service(&name, app, target);
            ((name, cause), service)
        };
        [
            fault("typo", "no-endpoints", &format!("dod-{node}"), 8080.into()),
            fault("named", "no-endpoints", &app, "web".into()),
            fault("numeric", "no-listener", &app, 8000.into()),
            fault("loopback", "listener-wrong-address", &app, 7000.into()),
            fault("walled", "firewall-drop", &app, 9090.into()),
        ]
    };
    ["node-1", "node-2"].into_iter().flat_map(on).collect()
}

fn measure(cluster: &Cluster, faults: &[Fault]) -> Result<()> {
    until("the cluster has settled", || check(cluster, faults))?;
    let runs = (0..RUNS).map(|_| check(cluster, faults));
    let (mut seconds, mebibytes): (Vec<_>, Vec<_>) = runs.collect::<Result<_>>()?;
    seconds.sort_by(f64::total_cmp);
    println!(
        "\n| {SERVICES} Services | {} faults | {:.1} s | {:.1} s at most | {:.0} MiB |",
        faults.len(),
        seconds[RUNS / 2],
        seconds[RUNS - 1],
        mebibytes.into_iter().fold(0.0, f64::max)
    );
    Ok(())
}

/// The seconds and the client's peak MiB of a run that gave the right answer.
fn check(cluster: &Cluster, faults: &[Fault]) -> Result<(f64, f64)> {
    let machine = &cluster.control.machine;
    let mut command = machine.command();
    command.env("KUBECONFIG", format!("{PKI}/admin.conf"));
    command.args(["time", "--quiet", "--format=%M", "--output", PEAK_FILE]);
    command.args([NETTRACE, "fleet", "check", "--json"]);
    let start = Instant::now();
    let report = ask_with(command, "$ nettrace fleet check")?;
    let seconds = start.elapsed().as_secs_f64();
    verify(&report, faults)?;
    let kibibytes: f64 = machine.shell(&format!("cat {PEAK_FILE}"))?.trim().parse()?;
    Ok((seconds, kibibytes / 1024.0))
}

fn verify(report: &Report, faults: &[Fault]) -> Result<()> {
    let told = |it: &Value| format!("{} {}", it["service"], it["cause"]).replace('"', "");
    let mut found = Vec::from_iter(report.list("findings").iter().map(told));
    let wanted = faults.iter();
    let mut wanted = Vec::from_iter(wanted.map(|(name, cause)| format!("default/{name} {cause}")));
    found.sort();
    wanted.sort();
    ensure!(found == wanted, "it found {found:?}, not {wanted:?}");
    let rows = report.list("checks").iter();
    let healthy = rows.filter(|row| row["kind"] == "service" && row["status"] == "healthy");
    let healthy = healthy.count();
    ensure!(
        healthy == SERVICES - faults.len(),
        "{healthy} Services are healthy"
    );
    Ok(())
}
