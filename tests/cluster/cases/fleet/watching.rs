//! Real traffic, followed across the fleet.

use std::process::Child;

use anyhow::{Result, ensure};
use lab::report::Report;

use crate::ask::{expect_broken, remember};
use crate::cluster::{CLIENTS, CLUSTER_NAME, Cluster};
use crate::fleet::{agents, await_line, expect_words, finished};
use crate::setup::wait::until;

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
