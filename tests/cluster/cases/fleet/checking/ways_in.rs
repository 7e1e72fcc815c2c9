//! NodePorts, tried from another node.

use anyhow::Result;
use serde_json::json;

use super::{await_rules, expect_statuses, row, server, service};
use crate::ask::{expect_broken, expect_healthy};
use crate::cluster::Cluster;
use crate::fleet::expect_words;
use crate::setup::workloads::NODE_PORT;

pub fn node_ports(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let mut edge = service("edge", "edge", 8080);
    (edge["spec"]["type"], edge["spec"]["externalTrafficPolicy"]) =
        ("NodePort".into(), "Local".into());
    cluster.add_visitors(&mut [server("edge", "edge", "node-1", &["8080"]), edge])?;
    await_rules(cluster, "edge", &["edge"])?;
    let report = cluster.fleet("service default/edge")?;
    expect_healthy(&report)?;
    report.mentions("notes", "served from outside only on node-1")?;

    // The node's own pods still reach it.
    let rule = format!("iifname eth0 ct original proto-dst {NODE_PORT} drop");
    cluster.nodes[1].add_firewall("forward", &format!("meta l4proto tcp {rule}"))?;
    let report = cluster.fleet("service default/web --timeout 500ms")?;
    expect_broken(&report, "firewall-drop")?;
    report.mentions("headline", "fails from outside, at its NodePort on node-2")?;
    report.has("findings.0.place.node", "node-2")?;

    let report = cluster.fleet("check")?;
    expect_broken(&report, "firewall-drop")?;
    report
        .has("findings.0.service", "default/web")?
        .has("findings.1", json!(null))?;
    expect_statuses(&report, &[("default/edge", "healthy")])?;
    expect_words(
        &row(&report, "default/edge")?["served_on"].to_string(),
        &[r#"["node-1"]"#],
    )
}
