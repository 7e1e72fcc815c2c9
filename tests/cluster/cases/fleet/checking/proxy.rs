//! A node that stays behind the API.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{await_rules, expect_statuses, server, service};
use crate::ask::expect_broken;
use crate::cluster::Cluster;
use crate::fleet::expect_words;
use crate::setup::control_plane::API_PORT;
use crate::setup::wait::until;

const CAUSE: &str = "kube-proxy-not-syncing";

pub fn killed(cluster: &mut Cluster) -> Result<()> {
    falls_behind(cluster, "kube-proxy is not running on node-2", |cluster| {
        cluster.stop_kube_proxies(&[1])
    })
}

/// It goes on running, passes its health check, and logs nothing.
pub fn cut_off(cluster: &mut Cluster) -> Result<()> {
    falls_behind(
        cluster,
        "kube-proxy on node-2 stays behind the API on 1 Service",
        |cluster| {
            cluster.distrust_kube_proxy(1);
            let ports = cluster.nodes[1]
                .shell("ss -Htnp | awk '/kube-proxy/ {sub(/.*:/, \"\", $4); print $4}'")?;
            let ports = Vec::from_iter(ports.split_whitespace()).join(", ");
            cluster.nodes[1].add_firewall(
                "input",
                &format!("tcp sport {API_PORT} tcp dport {{ {ports} }} drop"),
            )
        },
    )
}

fn falls_behind(
    cluster: &mut Cluster,
    words: &str,
    stop: fn(&mut Cluster) -> Result<()>,
) -> Result<()> {
    cluster.install_agents("")?;
    let pods = [
        server("moved", "old", "node-1", &["8080"]),
        server("spare", "new", "node-1", &["8080"]),
    ];
    cluster.add_visitors(&mut [&pods[..], &[service("moved", "moved", 8080)]].concat())?;
    await_rules(cluster, "moved", &["old"])?;
    let old = cluster
        .control
        .kubectl("get pod old -o jsonpath={.status.podIP}")?;
    stop(cluster)?;
    cluster
        .control
        .kubectl("label pod new app=moved --overwrite")?;
    cluster.control.kubectl("delete pod old")?;
    until("node-1 has followed", || {
        cluster.nodes[0].shell(&format!("! nft list ruleset | grep -wF {old}"))
    })?;

    for question in ["service default/moved --timeout 500ms", "doctor", "check"] {
        let report = cluster.fleet(question)?;
        expect_broken(&report, CAUSE)?;
        report
            .has("findings.1", json!(null))?
            .has("findings.0.place.node", "node-2")?;
        report.mentions("findings.0.summary", words)?;
        report.mentions(
            "findings.0.evidence",
            format!("to {old}:8080, which is none of its endpoints"),
        )?;
        let fix = report.text("findings.0.fix.text");
        ensure!(
            !fix.contains("security group") && !fix.contains("nettrace fleet"),
            "the fix is {fix}"
        );
        if question == "check" {
            report.has("findings.0.service", "default/moved")?;
            expect_statuses(
                &report,
                &[("Service rules", "broken"), ("default/web", "healthy")],
            )?;
        }
        expect_words(
            &report.get("nodes").to_string(),
            &[r#""name":"node-1","status":"healthy""#],
        )?;
    }
    Ok(())
}
