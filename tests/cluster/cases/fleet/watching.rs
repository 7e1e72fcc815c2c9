//! Real traffic, followed across the fleet.

use std::process::Child;

use anyhow::{Context, Result, ensure};
use lab::report::Report;
use serde_json::Value;

use super::checking::server;
use crate::ask::{expect_broken, remember};
use crate::cluster::{CLIENTS, CLUSTER_NAME, Cluster};
use crate::fleet::{agents, await_line, expect_words, finished};
use crate::setup::wait::until;
use crate::setup::workloads::WEB_IP;

pub const DROP_DNS: &str = "iifname eth0 udp dport 53 drop";

pub fn watch(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let idle = cluster.fleet("service default/web --watch --duration 300ms")?;
    idle.has("status", "inconclusive")?;

    cluster.nodes[0].add_firewall("forward", DROP_DNS)?;
    let client = start_watching(cluster)?;
    cluster.confirm_dns_is_broken(CLIENTS[1])?;
    cluster.look_up(CLIENTS[0], CLUSTER_NAME)?;
    cluster.signal_fleet("INT", "--json")?;
    let run = finished(client.wait_with_output()?)?;
    remember("$ nettrace fleet dns --watch", &run);
    let report = Report::of(&run)?;
    expect_broken(&report, "firewall-drop")?;
    report.finding_has(&[("place.node", "node-1"), ("clients_on.0", "node-2")])
}

pub fn everything(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    cluster.add_visitors(&mut [server("shop", "shop", "node-2", &["7001", "7003"])])?;
    let shop = cluster
        .control
        .kubectl("get pod shop -o jsonpath={.status.podIP}")?;
    until("the pod serves", || {
        cluster.exec(CLIENTS[0], &format!("timeout 2 wget -qO- {shop}:7003"))
    })?;
    // The second lets the handshake through, and stops the request.
    cluster.nodes[1].add_firewall(
        "forward",
        "tcp dport 7001 drop; tcp dport 7003 tcp flags & psh == psh drop",
    )?;
    let mut client = cluster.start_fleet("watch --json")?;
    expect_words(
        &await_line(&mut client, "watching")?,
        &["every connection", "2 nodes"],
    )?;
    cluster.look_up(CLIENTS[1], CLUSTER_NAME)?;
    let script = format!(
        "wget -qO- {WEB_IP}; for port in 7001 7002 7003; do timeout 3 wget -qO- {shop}:$port & done; wait"
    );
    cluster.exec(CLIENTS[0], &script)?;
    cluster.signal_fleet("INT", "--json")?;
    let run = finished(client.wait_with_output()?)?;
    remember("$ nettrace fleet watch", &run);
    let report = Report::of(&run)?;
    report.has("status", "broken")?.has("findings.3", ())?;
    let announced = run
        .stdout
        .lines()
        .filter(|line| line.starts_with("{\"finding\""));
    ensure!(
        announced.count() >= 3,
        "they were not printed as they were met"
    );
    for (cause, port) in [
        ("firewall-drop", 7001),
        ("no-listener", 7002),
        ("firewall-drop", 7003),
    ] {
        let is_it = |finding: &&Value| {
            finding["affected"]
                .to_string()
                .contains(&format!("{shop}:{port}"))
        };
        let finding = report
            .list("findings")
            .iter()
            .find(is_it)
            .with_context(|| format!("nothing is said of port {port}"))?;
        ensure!(
            finding["cause"] == cause && finding["place"]["node"] == "node-2",
            "{finding}"
        );
        ensure!(
            finding["affected"].to_string().contains("default/client"),
            "{finding}"
        );
    }
    report.mentions("destinations", "default/web:80").map(drop)
}

pub fn client_killed(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let mut client = start_watching(cluster)?;
    for node in &cluster.nodes {
        ensure!(agents(node, "serve")?.len() == 1, "no agent watches");
    }
    cluster.signal_fleet("KILL", "--json")?;
    client.wait()?;
    cluster.nodes.iter().try_for_each(|node| {
        until("the agent has detached", || {
            ensure!(agents(node, "serve")?.is_empty(), "it still runs");
            node.shell("! nft list tables | grep nettrace").map(drop)
        })
    })
}

fn start_watching(cluster: &Cluster) -> Result<Child> {
    let mut client = cluster.start_fleet("dns --watch --deep --json")?;
    expect_words(&await_line(&mut client, "watching")?, &["DNS on 2 nodes"])?;
    Ok(client)
}
