//! URLs and the other targets that people type, on a node and through `fleet`.

use anyhow::{Context, Result};
use lab::report::Report;
use serde_json::json;

use crate::ask::{expect_broken, expect_healthy};
use crate::cluster::{CLIENTS, Cluster};
use crate::fleet::{expect_rows, expect_words};
use crate::setup::wait::until;
use crate::setup::workloads::{self, FAILING_PAGE};

const URL: &str = "http://web.default";

pub fn the_failing_step_is_named(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    cluster.send_visitors(&mut [workloads::deployment("shop", cluster.nodes[1].name)])?;
    cluster
        .control
        .kubectl("rollout status deploy/shop --timeout=120s")?;

    in_both_ways(cluster, URL, |report| {
        report
            .has_steps("dns ok, connect ok, http ok")?
            .mentions("exchanges", "default/shop-")?;
        expect_healthy(report)
    })?;
    in_both_ways(cluster, &format!("{URL}{FAILING_PAGE}"), |report| {
        report
            .has_steps("dns ok, connect ok, http failed")?
            .finding_mentions(503)?;
        expect_broken(report, "application-error")
    })?;

    let rule = "tcp dport 8080 drop";
    cluster.nodes[1].add_firewall("forward", rule)?;
    in_both_ways(cluster, URL, |report| {
        report.has_steps("dns ok, connect failed, http not-reached")?;
        report.finding_has(&[("rule.text", rule)])?;
        expect_broken(report, "firewall-drop")
    })?;

    cluster.nodes[1].restore_settings()?;
    cluster.stop_coredns()?;
    let refusal = "nft list map ip kube-proxy no-endpoint-services | grep kube-dns";
    until("kube-proxy refuses DNS", || cluster.nodes[1].shell(refusal))?;
    in_both_ways(cluster, URL, |report| {
        report.has_steps("dns failed, connect not-reached, http not-reached")?;
        expect_broken(report, "no-endpoints")
    })
}

fn in_both_ways(cluster: &Cluster, url: &str, check: impl Fn(&Report) -> Result<()>) -> Result<()> {
    let question = format!("service {url} --pod deploy/shop");
    check(&cluster.ask(1, &question)?).context("on the node")?;
    check(&cluster.fleet(&question)?).context("through fleet")
}

pub fn targets_as_typed(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let service = |name, spec| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec});
    cluster.send_visitors(&mut [
        service(
            "each",
            json!({"clusterIP": "None", "selector": {"app": "web"}, "ports": [{"port": 8080}]}),
        ),
        service(
            "alias",
            json!({"type": "ExternalName", "externalName": "web.default.svc.cluster.local"}),
        ),
    ])?;
    for name in ["each", "alias"] {
        until("DNS knows it", || {
            cluster.look_up(CLIENTS[0], &format!("{name}.default.svc.cluster.local"))
        })?;
    }

    let report = cluster.fleet("service svc/web --pod app=client")?;
    expect_healthy(&report)?;
    expect_rows(&report, &["node-1 healthy", "node-2 healthy"])?;
    let report = cluster.fleet("service default/each --pod client-2")?;
    expect_healthy(&report)?;
    report
        .mentions("endpoints", "node-1")?
        .mentions("endpoints", "node-2")?;
    let report = cluster.fleet("service http://alias --pod client-2")?;
    expect_healthy(&report)?;
    report.mentions("steps.0.text", "web.default.svc.cluster.local")?;
    expect_words(
        &cluster.fleet_exits(2, "service svc/wbe")?,
        &["default/web"],
    )?;
    expect_words(
        &cluster.fleet_exits(2, "dns --pod clinet-1")?,
        &["default/client-1"],
    )
}
