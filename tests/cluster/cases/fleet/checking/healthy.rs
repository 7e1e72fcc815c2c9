//! A check of a cluster in which nothing is wrong.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{await_rules, expect_statuses, server, service};
use crate::ask::expect_healthy;
use crate::cluster::Cluster;
use crate::fleet::expect_words;
use crate::setup::wait::until;

/// Pods of its own, wherever the scheduler puts them, that stop serving as soon as they are told to.
fn deployment(name: &str, replicas: u32) -> Value {
    let labels = json!({"app": name, "visitor": "yes"});
    let mut spec = server(name, name, "", &["8080"])["spec"].take();
    (spec["nodeName"], spec["tolerations"]) = (Value::Null, json!([{"operator": "Exists"}]));
    spec["containers"][0]["readinessProbe"] =
        json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    })
}

/// It goes on past `RUNS`, up to 20, until two runs have met a rollout.
pub fn every_time<const RUNS: u32>(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let odd = |name, spec: Value| {
        let mut service = service(name, "web", 8080);
        spec.as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| service["spec"][key] = value.clone());
        service
    };
    cluster.send_visitors(&mut [
        deployment("rolling", 2),
        service("rolling", "rolling", "http"),
        deployment("batch", 0),
        service("batch", "batch", 8080),
        odd("headless", json!({"clusterIP": "None"})),
        odd(
            "nominal",
            json!({"clusterIP": "None", "ports": [{"port": 1234}]}),
        ),
        odd("local", json!({"internalTrafficPolicy": "Local"})),
        odd("near", json!({"trafficDistribution": "PreferSameNode"})),
        odd("sticky", json!({"sessionAffinity": "ClientIP"})),
        odd("pending", json!({"type": "LoadBalancer"})),
        odd(
            "alias",
            json!({"type": "ExternalName", "externalName": "example.test", "selector": null}),
        ),
    ])?;
    let kubectl = |arguments| cluster.control.kubectl(arguments);
    kubectl("rollout status deployment/rolling --timeout=120s")?;
    let is_rolling = || {
        kubectl("rollout status deployment/rolling --watch=false")
            .map(|it| !it.contains("successfully"))
    };
    let mut during_a_rollout = 0;
    for run in 1..=20 {
        if run > 2 && !is_rolling()? {
            kubectl("rollout restart deployment/rolling")?;
        }
        let report = cluster.fleet("check")?;
        expect_healthy(&report)?;
        during_a_rollout += u32::from(is_rolling()?);
        let idle = [
            ("default/batch", "scaled-to-zero"),
            ("default/alias", "not-tested"),
        ];
        expect_statuses(&report, &idle)?;
        let working = [
            "DNS",
            "Service rules",
            "node-1",
            "node-2",
            "default/web",
            "default/local",
        ];
        expect_statuses(&report, &working.map(|name| (name, "healthy")))?;
        if run >= RUNS && during_a_rollout >= 2 {
            break;
        }
    }
    ensure!(
        during_a_rollout >= 2,
        "only {during_a_rollout} runs met a rollout"
    );
    let text = cluster.fleet_exits(0, "check")?;
    expect_words(
        &text,
        &[
            "No fault was found",
            "default/batch scaled to zero",
            "2 of the 2 paths",
        ],
    )
}

pub fn is_harmless(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let mut statsd = service("statsd", "web", 8125);
    statsd["spec"]["ports"][0]["protocol"] = "UDP".into();
    cluster.send_visitors(&mut [statsd])?;
    await_rules(cluster, "statsd", &[])?;
    cluster.nodes[0].add_firewall("forward", "counter")?;
    let packets =
        || cluster.nodes[0].shell("nft list table ip firewall | grep -o 'packets [0-9]*'");
    // Connections that a server was told of, and datagrams.
    let heard = || {
        let fields =
            r#"awk "/^Tcp: [0-9]/ {print \$7} /^Udp: [0-9]/ {print \$2, \$3}" /proc/net/snmp"#;
        cluster.exec("web-1", fields)
    };
    let plan = until("nothing else crosses the node", || {
        let before = packets()?;
        let plan = cluster.fleet_exits(0, "check default --dry-run")?;
        ensure!(packets()? == before, "a dry run sent packets");
        Ok(plan)
    })?;
    expect_words(
        &plan,
        &[
            "a pod on node-1 → 10.96.0.20:80/tcp (default/web): a handshake",
            "at most 200 a second",
        ],
    )?;
    ensure!(
        !plan.contains("statsd") && !plan.contains("kube-dns"),
        "it plans {plan}"
    );

    let before = heard()?;
    let report = cluster.fleet("check")?;
    ensure!(
        heard()? == before,
        "the server heard of a probe: {before} became {}",
        heard()?
    );
    // Nothing is bound to that port, which shows without a datagram.
    report.finding_has(&[("cause", "no-listener"), ("service", "default/statsd")])?;
    expect_healthy(&cluster.fleet("check kube-system")?)?;

    let cut = cluster.fleet("check kube-system,default --max-probes 40")?;
    expect_statuses(&cut, &[("default/web", "inconclusive")])?;
    cut.mentions("not_tested", "for --max-probes")?;
    expect_words(
        &cluster.fleet_exits(2, "check defualt")?,
        &["the nearest is default"],
    )
}
