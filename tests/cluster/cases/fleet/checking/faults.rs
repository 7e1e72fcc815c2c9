//! What a check finds.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use lab::report::Report;
use serde_json::json;

use super::{await_rules, expect_statuses, row, server, service};
use crate::ask::{expect_broken, expect_healthy, remember};
use crate::cluster::Cluster;
use crate::fleet::{await_line, expect_words, finished};
use crate::setup::wait::until;

pub fn many_at_once(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let mut unready = server("unready", "unready", "node-1", &["8080"]);
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 1, "failureThreshold": 1});
    unready["spec"]["containers"][0]["readinessProbe"] = probe;
    cluster.send_visitors(&mut [
        server("cart", "cart", "node-2", &["8080", "127.0.0.1:7000"]),
        server("pay", "pay", "node-2", &["9090"]),
        unready,
        service("typo", "crat", 8080),
        service("named", "cart", "web"),
        service("unready", "unready", 8080),
        service("numeric", "cart", 8000),
        service("loopback", "cart", 7000),
        service("walled", "pay", 9090),
        service("fine", "cart", "http"),
    ])?;
    cluster
        .control
        .kubectl("wait --for=condition=Ready pod/cart pod/pay --timeout=120s")?;
    await_rules(cluster, "fine", &["cart", "pay"])?;
    until("the probe has failed", || {
        cluster
            .control
            .kubectl("get events | grep 'statuscode: 404'")
    })?;
    let rule = "tcp dport 9090 drop";
    cluster.nodes[1].add_firewall("forward", rule)?;

    let wanted = [
        (
            "typo",
            "no-endpoints",
            [
                "its selector, app=crat, matches no pod",
                "change the selector to app=cart",
            ],
        ),
        (
            "named",
            "no-endpoints",
            [
                "its targetPort, web, names no port",
                "Set the targetPort to http",
            ],
        ),
        (
            "unready",
            "no-endpoints",
            ["fails its readiness probe", "correct the readiness probe"],
        ),
        ("numeric", "no-listener", ["8000", "targetPort to 8080"]),
        (
            "loopback",
            "listener-wrong-address",
            ["127.0.0.1", "0.0.0.0"],
        ),
        ("walled", "firewall-drop", ["node-2", "rule"]),
    ];
    let report = until("the pod has had its time to start", || {
        let report = cluster.fleet("check")?;
        expect_statuses(&report, &[("default/unready", "broken")]).map(|()| report)
    })?;
    let findings = report.list("findings").iter();
    let findings = BTreeMap::from_iter(findings.map(|it| (it["service"].as_str(), it)));
    ensure!(
        report.list("findings").len() == wanted.len(),
        "there are {} findings",
        report.list("findings").len()
    );
    for (name, cause, [reason, fix]) in wanted {
        let name = format!("default/{name}");
        let finding = findings
            .get(&Some(&name))
            .with_context(|| format!("no finding for {name}"))?;
        ensure!(finding["cause"] == cause, "{name} has {finding}");
        expect_words(
            &format!("{} {}", finding["summary"], finding["place"]),
            &[reason],
        )?;
        expect_words(&finding["fix"].to_string(), &[fix])?;
        let cells = row(&report, &name)?["cells"]
            .as_array()
            .into_iter()
            .flatten();
        let mut failing = cells.filter(|cell| cell["status"] == "broken");
        ensure!(
            failing.all(|cell| cell["exchange"].is_u64()),
            "{name} has a cell with no journey"
        );
    }
    expect_statuses(
        &report,
        &["default/fine", "DNS", "node-2"].map(|name| (name, "healthy")),
    )?;

    let text = cluster.fleet_exits(1, "check --html /run/check.html")?;
    expect_words(
        &text,
        &[
            "6 faults, in 6 of 10 Services",
            "✗ default/typo no-endpoints its selector",
            rule,
        ],
    )?;
    ensure!(
        !text.contains("nettrace fleet"),
        "the fleet advises itself: {text}"
    );
    cluster
        .control
        .machine
        .shell("grep -q 'href=\"#journey-[0-9]*\"' /run/check.html")?;

    // The API alone shows all but the firewall.
    let doctor = cluster.fleet("doctor")?;
    doctor.has("headline", "Something is wrong with 5 Services")?;
    let one = cluster.fleet("service default/named")?;
    one.mentions(
        "headline",
        "default/named has no endpoints: its targetPort, web, names no port",
    )?;
    let public = cluster.fleet("check --redact")?;
    let said = format!("{public:?}");
    let leak = ["crat", "walled", "node-2", "default/cart"]
        .into_iter()
        .find(|it| said.contains(it));
    ensure!(leak.is_none(), "a redacted report has {leak:?}");
    Ok(())
}

pub fn one_wide_fault(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let mut services =
        Vec::from_iter((0..100).map(|number| service(&format!("front-{number}"), "web", 8080)));
    cluster.send_visitors(&mut services)?;
    until("they all work", || expect_healthy(&cluster.fleet("check")?))?;
    cluster.nodes[1].add_firewall("forward", "iifname eth0 tcp dport 8080 drop")?;
    let report = cluster.fleet("check")?;
    report.has("findings.1", json!(null))?;
    report.finding_has(&[
        ("cause", "firewall-drop"),
        ("confidence", "proven"),
        ("place.node", "node-2"),
    ])?;
    ensure!(
        report.list("findings.0.services").len() == 101,
        "it names {}",
        report.get("findings.0.services")
    );
    expect_statuses(
        &report,
        &[("default/front-99", "broken"), ("DNS", "healthy")],
    )?;

    // Now the requests do not even leave their node.
    cluster.nodes[1].restore_settings()?;
    cluster.nodes[1].add_firewall("prerouting", "iifname cni0 tcp dport 8080 drop")?;
    let report = cluster.fleet("check")?;
    report.has("findings.1", json!(null))?;
    let in_doubt = report
        .list("checks")
        .iter()
        .find(|row| row["status"] == "inconclusive");
    ensure!(
        in_doubt.is_none() && report.list("findings.0.services").len() == 101,
        "it leaves {in_doubt:?}"
    );
    Ok(())
}

/// The rule stands for an engine that nettrace does not know.
pub fn denial_by_any_engine(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let admitted = json!({"from": [{"podSelector": {"matchLabels": {"app": "orders"}}}]});
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "only-orders"},
        "spec": {"podSelector": {"matchLabels": {"app": "db"}}, "ingress": [admitted]},
    });
    cluster.add_visitors(&mut [
        server("db", "db", "node-2", &["5432"]),
        service("db", "db", 5432),
        policy,
    ])?;
    await_rules(cluster, "db", &["db"])?;
    cluster.nodes[1].add_firewall("forward", "tcp dport 5432 drop")?;
    let lacking = "default/db lacks an ingress rule from pods with app=client";

    let report = cluster.fleet("service default/db --pod default/client-1 --timeout 500ms")?;
    expect_broken(&report, "network-policy-drop")?;
    report.has("findings.0.policies.0.name", "default/only-orders")?;
    report
        .mentions("findings.0.fix.text", lacking)?
        .offers_no_command()?;
    report.mentions(
        "findings.0.evidence",
        "no NetworkPolicy selects default/client-1",
    )?;

    let report = cluster.fleet("check")?;
    expect_healthy(&report)?;
    expect_statuses(&report, &[("default/db", "denied"), ("node-2", "healthy")])?;
    expect_words(
        &row(&report, "default/db")?.to_string(),
        &["lacks an ingress rule", "only-orders"],
    )
}

pub fn interrupted(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    cluster.send_visitors(&mut [service("typo", "wbe", 8080)])?;
    await_rules(cluster, "typo", &[])?;
    let mut client = cluster.start_fleet("check --rate 1 --json")?;
    await_line(&mut client, "sweeping from")?;
    cluster.signal_fleet("INT", "--json")?;
    let run = finished(client.wait_with_output()?)?;
    remember("$ nettrace fleet check --rate 1", &run);
    let report = Report::of(&run)?;
    report.finding_has(&[("cause", "no-endpoints"), ("service", "default/typo")])?;
    report
        .mentions("notes", "interrupted")?
        .mentions("not_tested", "planned probes")?;
    expect_statuses(&report, &[("default/web", "inconclusive")])
}

pub fn paths(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let (lan, route) = (
        &cluster.control.machine,
        format!(
            "{} via {}",
            cluster.nodes[1].pod_range, cluster.nodes[1].address
        ),
    );
    let checked = |breaking: &str, mending: &str, on: &crate::setup::machine::Machine| {
        on.shell(breaking)?;
        let report = cluster.fleet("check");
        on.shell(mending).and(report)
    };
    let narrow = checked(
        "ip link set node-2 mtu 1300",
        "ip link set node-2 mtu 1500",
        lan,
    )?;
    expect_broken(&narrow, "mtu-blackhole")?;
    narrow.has("findings.1", json!(null))?;

    let unrouted = checked(
        &format!("ip route del {route}"),
        &format!("ip route add {route}"),
        &cluster.nodes[0],
    )?;
    unrouted
        .has("status", "broken")?
        .has("findings.0.place.node", "node-1")?;
    expect_statuses(&unrouted, &[("node-2", "broken"), ("DNS", "broken")])
}
