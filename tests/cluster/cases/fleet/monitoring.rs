//! Monitor mode: its metrics, its incidents, its log, and the alerts that are shipped for it.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::report::Report;
use lab::sandbox::NETTRACE;
use serde_json::{Value, json};

use super::checking::{await_rules, service};
use super::lifecycle::DEPLOY;
use super::watching::DROP_DNS;
use crate::ask::{expect_broken, expect_healthy};
use crate::cluster::{CLIENTS, CLUSTER_NAME, Cluster};
use crate::fleet::{CAPTURES, expect_rows, expect_words, finished};
use crate::setup::wait::until;
use crate::setup::workloads::{self, WEB_IP};

pub fn dns(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    expect_words(
        &cluster.fleet_exits(2, "dns --recent")?,
        &["not in monitor mode"],
    )?;
    cluster.install_agents("--monitor")?;

    // Nothing but nettrace has sent anything yet.
    expect_healthy(&cluster.fleet("check")?)?;
    until("a look-up is timed on both nodes", || {
        cluster.look_up(CLIENTS[1], CLUSTER_NAME)?;
        has_risen(
            cluster,
            1,
            "nettrace_dns_latency_seconds_count",
            &["replica=\"10.244.1.", "client"],
        )?;
        has_risen(
            cluster,
            0,
            "nettrace_dns_latency_seconds_count",
            &["replica=\"10.244.1.", "server"],
        )
    })?;
    let probes = sum(&scrape(cluster, 1)?, "nettrace_connections_total", &[])
        + sum(
            &scrape(cluster, 0)?,
            "nettrace_dns_queries_total",
            &["client"],
        );
    ensure!(
        probes == 0,
        "{probes} of nettrace's own probes were counted"
    );
    expect_healthy(&cluster.fleet("dns --recent")?)?;

    cluster.nodes[0].add_firewall("forward", DROP_DNS)?;
    let report = until("both nodes tell one incident", || {
        cluster.confirm_dns_is_broken(CLIENTS[1])?;
        let report = cluster.fleet("dns --recent")?;
        expect_rows(&report, &["node-1 broken", "node-2 broken"]).map(|()| report)
    })?;
    expect_broken(&report, "firewall-drop")?;
    report.finding_has(&[
        ("place.node", "node-1"),
        ("rule.table", "firewall"),
        ("service", "kube-system/kube-dns"),
    ])?;
    report.has("incidents.1", json!(null))?.offers_a_fix()?;
    has_risen(
        cluster,
        0,
        "nettrace_incidents_failing",
        &["firewall-drop", "kube-system/kube-dns"],
    )?;
    expect_healthy(&cluster.fleet("service default/web --recent")?)?;

    for metrics in [scrape(cluster, 0)?, scrape(cluster, 1)?] {
        let total = |name: &str| sum(&metrics, &format!("nettrace_{name}"), &[]);
        let failed = total("dns_unanswered_total")
            + total("dns_errors_total")
            + total("connections_failed_total");
        let ended = total("dns_unanswered_total") + total("dns_latency_seconds_count");
        ensure!(
            failed > 0 && failed == total("failures_total") && ended == total("dns_queries_total"),
            "they disagree: {metrics}"
        );
        cluster
            .control
            .machine
            .feed("promtool check metrics", &metrics)?;
    }
    expect_shipped_files_to_fit(cluster)
}

pub fn healed_service(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("--monitor")?;
    // The second address is no Service's, so that nobody listens there is no incident.
    let requests =
        format!("while :; do timeout 1 wget -qO- {WEB_IP}; nc -w1 10.244.1.1 9; sleep 0.2; done");
    cluster.add_visitors(&mut [
        workloads::script("shopper", "shopper", "node-2", &requests),
        service("unused", "web", 8080),
    ])?;
    await_rules(cluster, "unused", &[])?;
    until("connections are counted on both nodes", || {
        has_risen(
            cluster,
            1,
            "nettrace_connections_total",
            &["default/web", "client"],
        )?;
        has_risen(cluster, 0, "nettrace_connections_total", &["server"])
    })?;
    let question = "service default/web --recent";
    expect_healthy(cluster.fleet(question)?.has("incidents", json!(null))?)?;

    let now = || {
        cluster
            .control
            .machine
            .shell("date -u +%FT%TZ")
            .map(|time| time.trim().to_owned())
    };
    let began = now()?;
    cluster.nodes[0].add_firewall("forward", "tcp dport 8080 drop")?;
    sleep(Duration::from_secs(20));
    let failing = cluster.fleet(question)?;
    cluster.nodes[0].restore_settings()?;
    let ended = now()?;
    expect_broken(&failing, "firewall-drop")?;

    let healed = until("it has healed", || {
        let report = cluster.fleet(question)?;
        expect_healthy(&report).map(|()| report)
    })?;
    healed
        .has("incidents.1", json!(null))?
        .has("incidents.0.nodes", json!(["node-1", "node-2"]))?;
    healed
        .has("incidents.0.cause", "firewall-drop")?
        .has("incidents.0.state", "healed")?;
    let [first, last] = ["first", "last"].map(|field| healed.text(&format!("incidents.0.{field}")));
    ensure!(
        *began <= *first && first < last && *last <= *ended,
        "it failed from {began} to {ended}, not from {first} to {last}"
    );
    ensure!(
        healed.get("incidents.0.count").as_u64() > Some(2),
        "it counts too few"
    );

    let mut replay = Command::new(NETTRACE);
    let alone = replay
        .args([
            "replay",
            "--json",
            &format!("{CAPTURES}/node-1.recent.capture"),
        ])
        .output()?;
    Report::of(&finished(alone)?)?
        .has("status", "healthy")?
        .has("incidents.0.state", "healed")?;

    let text = cluster.fleet_exits(0, "check default --recent --since 1h")?;
    expect_words(&text, &["Nothing is failing now", "firewall-drop Healed:"])?;
    ensure!(
        !text.contains("nft "),
        "it offers a fix for what is gone: {text}"
    );
    until("it is older than that", || {
        cluster
            .fleet("check default --recent --since 2s")?
            .has("incidents", json!(null))
            .map(drop)
    })?;

    let agent = cluster
        .control
        .kubectl("-n nettrace get pods -o name --field-selector spec.nodeName=node-1")?;
    let log = cluster
        .control
        .kubectl(&format!("-n nettrace logs {agent}"))?;
    let lines = log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let its = lines.filter(|line| line["id"] == *healed.get("incidents.0.id"));
    let states = Vec::from_iter(its.map(|line| line["state"].clone()));
    ensure!(
        states.first() == Some(&json!("failing")) && states.last() == Some(&json!("healed")),
        "its log is {log}"
    );
    Ok(())
}

/// The alerts pass their own tests, and they and the dashboard use only metrics that an agent has.
fn expect_shipped_files_to_fit(cluster: &Cluster) -> Result<()> {
    let machine = &cluster.control.machine;
    machine.shell(&format!(
        "TMPDIR=/run promtool test rules {DEPLOY}/../tests/cluster/cases/fleet/alerts.yaml"
    ))?;
    let read = |name| fs::read_to_string(format!("{DEPLOY}/monitoring/{name}"));
    let dashboard: Value = serde_json::from_str(&read("dashboard.json")?)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    let targets = panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array().into_iter().flatten());
    let queries = targets
        .filter_map(|it| it["expr"].as_str())
        .map(|it| it.replace("$__rate_interval", "5m"));
    let rules = Vec::from_iter(queries.map(|expr| json!({"record": "panel", "expr": expr})));
    ensure!(rules.len() >= panels.len(), "a panel has no query");
    let rules = json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string();
    machine.feed(
        "cat >/run/panels.yaml; promtool check rules --lint=none /run/panels.yaml",
        &rules,
    )?;

    let (metrics, used) = (scrape(cluster, 0)?, rules + &read("alerts.yaml")?);
    let words = used.split(|c: char| !c.is_alphanumeric() && c != '_');
    let unknown = words
        .filter(|it| it.starts_with("nettrace_"))
        .find(|it| !metrics.contains(&format!("\n{it}")));
    ensure!(unknown.is_none(), "no agent has {unknown:?}");
    Ok(())
}

fn scrape(cluster: &Cluster, node: usize) -> Result<String> {
    let address = &cluster.nodes[node].address;
    cluster
        .control
        .machine
        .shell(&format!("busybox wget -qO- http://{address}:9753/metrics"))
}

/// Of the series whose labels have all of `words`.
fn sum(metrics: &str, name: &str, words: &[&str]) -> u64 {
    let series = metrics
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.split_once("} "));
    let wanted = series.filter(|(labels, _)| words.iter().all(|word| labels.contains(word)));
    wanted
        .filter_map(|(_, value)| value.parse::<u64>().ok())
        .sum()
}

fn has_risen(cluster: &Cluster, node: usize, name: &str, words: &[&str]) -> Result<()> {
    ensure!(
        sum(&scrape(cluster, node)?, name, words) > 0,
        "{name} with {words:?} is zero"
    );
    Ok(())
}
