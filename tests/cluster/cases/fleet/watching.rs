//! Real traffic, followed across the fleet or by the monitor.

use std::process::Child;

use anyhow::{Result, ensure};
use lab::report::Report;

use crate::ask::{expect_broken, expect_healthy, remember};
use crate::cluster::{CLIENTS, CLUSTER_NAME, Cluster};
use crate::fleet::{agents, await_line, expect_rows, expect_words, finished};
use crate::setup::wait::until;

const DROP_DNS: &str = "iifname eth0 udp dport 53 drop";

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

pub fn monitor(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let said = cluster.fleet_exits(2, "dns --recent")?;
    expect_words(&said, &["not in monitor mode"])?;
    cluster.install_agents("--monitor")?;
    let machine = &cluster.control.machine;
    let scrape = |node: usize| {
        let address = &cluster.nodes[node].address;
        format!("busybox wget -qO- http://{address}:9753/metrics")
    };
    let has_risen = |node, series: &str| {
        let metrics = machine.shell(&scrape(node))?;
        let value = metrics.lines().find_map(|line| line.strip_prefix(series));
        ensure!(value.is_some_and(|it| it != " 0"), "{series} is {value:?}");
        Ok(())
    };
    until("a look-up is timed on both nodes", || {
        cluster.look_up(CLIENTS[1], CLUSTER_NAME)?;
        has_risen(1, "nettrace_dns_latency_seconds_count{side=\"client\"}")?;
        has_risen(0, "nettrace_dns_latency_seconds_count{side=\"server\"}")
    })?;
    expect_healthy(&cluster.fleet("dns --recent")?)?;

    // The fault is gone again by the time that anybody asks.
    cluster.nodes[0].add_firewall("forward", DROP_DNS)?;
    cluster.confirm_dns_is_broken(CLIENTS[1])?;
    until("the failure is counted", || {
        has_risen(0, "nettrace_failures_total{cause=\"firewall-drop\"}")
    })?;
    cluster.nodes[0].restore_settings()?;
    until("the query has timed out", || {
        has_risen(1, "nettrace_dns_unanswered_total{side=\"client\"}")
    })?;
    machine.shell(&format!(
        "{} >/run/metrics; promtool check metrics </run/metrics",
        scrape(0)
    ))?;
    let report = until("both have kept it", || {
        let report = cluster.fleet("dns --recent")?;
        expect_rows(&report, &["node-1 broken", "node-2 inconclusive"]).map(|()| report)
    })?;
    expect_broken(&report, "firewall-drop")?;
    report.finding_has(&[("place.node", "node-1"), ("rule.table", "firewall")])
}

fn start_watching(cluster: &Cluster) -> Result<Child> {
    let mut client = cluster.start_fleet("dns --watch --deep --json")?;
    expect_words(&await_line(&mut client, "watching")?, &["DNS on 2 nodes"])?;
    Ok(client)
}
