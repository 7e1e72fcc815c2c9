//! Nodes that do not report. None may pass for a broken network, or for a healthy one.

use anyhow::{Result, ensure};
use lab::report::Report;
use serde_json::json;

use crate::ask::{expect_broken, remember};
use crate::cluster::Cluster;
use crate::fleet::{agents, expect_rows, expect_words, finished, import_image};
use crate::setup::node::Node;
use crate::setup::wait::until;
use crate::setup::workloads;

const ONLY_THE_FIRST: [&str; 2] = ["node-1 healthy", "node-2 inconclusive"];

pub fn no_exec_rights(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let kubectl = |arguments| cluster.control.kubectl(arguments);
    cluster.user("viewer", "get,list", "nodes,pods,services,endpointslices")?;
    let said = cluster.fleet_exits(2, "dns --kubeconfig /run/viewer.conf")?;
    expect_words(&said, &["you may not exec", "pods/exec", "default:viewer"])?;

    // The rights that the manual lists are enough.
    kubectl("-n nettrace create role exec --verb=get,create --resource=pods/exec")?;
    kubectl("-n nettrace create rolebinding exec --role=exec --serviceaccount=default:viewer")?;
    until("it is allowed", || {
        cluster.fleet_exits(0, "dns --kubeconfig /run/viewer.conf")
    })?;
    kubectl("-n nettrace delete role/exec rolebinding/exec").map(drop)
}

pub fn other_version(cluster: &mut Cluster) -> Result<()> {
    let script = "printf '#!/bin/sh\\necho nettrace agent 99.0.0; cat\\n' >/bin/nettrace
                  chmod +x /bin/nettrace; exec sleep 86400";
    let mut pod = workloads::script("agent", "newer", cluster.nodes[0].name, script);
    pod["metadata"]["labels"]["app.kubernetes.io/name"] = "nettrace".into();
    pod["metadata"]["labels"]["app.kubernetes.io/instance"] = "nettrace".into();
    cluster.add_visitors(&mut [pod])?;
    let said = cluster.fleet_exits(2, "dns -n default")?;
    let both = format!("99.0.0 and this client is {}", env!("CARGO_PKG_VERSION"));
    expect_words(&said, &[&both, "node-2: it has no agent"])
}

/// In the middle of its probes.
pub fn agent_killed(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let client = cluster.start_fleet("dns --count 200 --json")?;
    let node = &cluster.nodes[1];
    let serving = until("node-2's agent serves", || {
        let serving = agents(node, "serve")?;
        ensure!(!serving.is_empty(), "it does not");
        Ok(serving)
    })?;
    node.shell(&format!("kill -KILL {}", serving.join(" ")))?;
    let run = finished(client.wait_with_output()?)?;
    remember("$ nettrace fleet dns", &run);
    let report = Report::of(&run)?;
    report
        .has("status", "inconclusive")?
        .has("findings", json!([]))?;
    report.mentions("nodes.1.absence", "ended early")?;
    expect_rows(&report, &ONLY_THE_FIRST)
}

pub fn exec_blocked(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    cluster.nodes[1].add_firewall("input", "tcp dport 10250 reject with tcp reset")?;
    let report = cluster.fleet("dns")?;
    expect_rows(&report, &ONLY_THE_FIRST)?;
    report.mentions("nodes.1.absence", "exec failed")?;
    report.mentions("notes", "nettrace replay")?;

    cluster.nodes[0].add_firewall("input", "tcp dport 10250 drop")?;
    let said = cluster.fleet_exits(2, "doctor --deadline 6s")?;
    expect_words(&said, &["node-1: exec failed: no answer in 3s", "SSH"])
}

pub fn agents_cannot_start(cluster: &mut Cluster) -> Result<()> {
    let run = "doctor --ephemeral --deadline 120s --node node-2";
    let said = cluster.fleet_exits(2, &format!("{run} -n default --image localhost/missing:1"))?;
    expect_words(
        &said,
        &["node-2: its agent is not running", "localhost/missing:1"],
    )?;

    let level = "pod-security.kubernetes.io/enforce";
    cluster
        .control
        .kubectl(&format!("label namespace kube-public {level}=baseline"))?;
    let said = cluster.fleet_exits(2, &format!("{run} -n kube-public"))?;
    expect_words(
        &said,
        &["violates PodSecurity", "removing DaemonSet kube-public/"],
    )
}

/// What stops every pod stops the agent too, and its Event is the diagnosis.
pub fn resolv_conf_missing(cluster: &mut Cluster) -> Result<()> {
    let file = "/run/systemd/resolve/resolv.conf";
    let node = Node::start(4, &cluster.control, &cluster.cgroup)?;
    import_image(&node)?;
    node.start_kubelet(&format!("resolvConf: {file}\n"))?;
    until("it has joined", || cluster.control.get("node node-4"))?;
    let question = "doctor --ephemeral --deadline 120s --node node-4";
    let report = cluster.fleet(question);

    // The lab has no node controller to notice a dead kubelet, so the test does its part.
    node.stop_daemon("kubelet")?;
    let silent = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    cluster.control.kubectl(&format!(
        "patch node node-4 --subresource=status -p '{silent}'"
    ))?;
    let once_down = cluster.fleet_exits(2, question);
    cluster.control.kubectl("delete node node-4")?;
    expect_words(&once_down?, &["node-4: the node is down"])?;

    let report = report?;
    expect_broken(&report, "resolv-conf-missing")?;
    report.mentions("findings.0.summary", file)?;
    expect_rows(&report, &["node-4 broken"])?;
    let namespaces = cluster
        .control
        .kubectl("get namespaces -l nettrace/ephemeral")?;
    ensure!(!namespaces.contains("Active"), "it left {namespaces}");
    Ok(())
}
