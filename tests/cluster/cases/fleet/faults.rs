//! What a fleet run finds.

use std::fs;

use anyhow::{Context, Result, ensure};
use lab::sandbox::NETTRACE;
use serde_json::{Value, json};

use crate::ask::{expect_broken, expect_healthy};
use crate::cluster::{CLIENTS, Cluster};
use crate::fleet::{CAPTURES, expect_rows, expect_words};
use crate::setup::control_plane::PKI;
use crate::setup::wait::until;
use crate::setup::workloads::{self, NODE_PORT};

const BOTH_HEALTHY: [&str; 2] = ["node-1 healthy", "node-2 healthy"];

pub fn healthy(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let node_port = format!("service {}:{NODE_PORT}", cluster.nodes[0].address);
    for question in ["doctor", "service default/web:http", &node_port, "dns"] {
        let report = cluster.fleet(question)?;
        expect_healthy(&report)?;
        expect_rows(&report, &BOTH_HEALTHY)?;
        report.has("visibility.tracepoints", true)?;
    }
    let report = cluster.fleet("dns --pod default/client-2")?;
    expect_rows(&report, &["node-2 healthy"])?;
    report.has("endpoints.0.node", "node-1")?;
    report.has_hop("request", &[("node", "node-2")])?;
    report.has_hop("request", &[("node", "node-1")])?;

    let table = cluster.control.machine.shell(&format!(
        "mkdir -p /run/plugins; ln -sf {NETTRACE} /run/plugins/kubectl-nettrace
         PATH=/run/plugins:$PATH kubectl nettrace service default/web \
             --kubeconfig {PKI}/admin.conf --context lab -l kubernetes.io/hostname=node-2"
    ))?;
    expect_words(&table, &["web-1", "on node-2", "1 node healthy"])
}

/// Both nodes have it off, but only one has a client on CoreDNS's bridge.
pub fn bridge_netfilter_off(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    for node in &cluster.nodes {
        node.shell("sysctl -qw net.bridge.bridge-nf-call-iptables=0")?;
    }
    cluster.confirm_dns_is_broken(CLIENTS[0])?;
    let report = cluster.fleet("dns")?;
    expect_broken(&report, "bridge-netfilter-off")?;
    report.finding_has(&[("confidence", "proven"), ("place.node", "node-1")])?;
    expect_rows(&report, &["node-1 broken", "node-2 healthy"])?;
    let text = cluster.fleet_exits(1, "dns")?;
    expect_words(&text, &["1 node healthy; node-1: bridge-netfilter-off"])?;
    let public = cluster.fleet("dns --redact")?;
    expect_broken(&public, "bridge-netfilter-off")?;
    let (real, stand_in) = (report.get("endpoints.0"), public.get("endpoints.0"));
    ensure!(real["address"] != stand_in["address"], "{stand_in} is real");
    let address = real["address"].as_str().and_then(|it| it.split(':').next());
    let originals = [
        "node-1",
        "node-2",
        "client-1",
        address.context("no address")?,
    ];
    for file in fs::read_dir(CAPTURES)? {
        let path = file?.path();
        let saved = format!("{} {}", path.display(), fs::read_to_string(&path)?);
        let words =
            Vec::from_iter(saved.split(|c: char| !c.is_alphanumeric() && !"-.".contains(c)));
        let leak = originals.iter().find(|name| words.contains(name));
        ensure!(leak.is_none(), "{} has {leak:?}", path.display());
    }
    Ok(())
}

pub fn firewall_on_the_peer(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let rule = format!("ip saddr {} udp dport 53 drop", cluster.nodes[1].pod_range);
    cluster.nodes[0].add_firewall("forward", &rule)?;
    cluster.confirm_dns_is_broken(CLIENTS[1])?;
    let live = cluster.fleet("dns")?;
    expect_broken(&live, "firewall-drop")?;
    live.finding_has(&[
        ("confidence", "proven"),
        ("place.node", "node-1"),
        ("clients_on.0", "node-2"),
        ("rule.table", "firewall"),
        ("rule.text", &rule),
    ])?;
    expect_rows(&live, &["node-1 healthy", "node-2 broken"])?;

    let text = cluster.fleet_exits(1, "dns")?;
    expect_words(&text, &["node-2: firewall-drop (found on node-1)", &rule])
}

pub fn service_rules_gone(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    cluster.remove_kube_proxies(&[0, 1])?;
    cluster.confirm_dns_is_broken(CLIENTS[0])?;
    for question in ["service default/web", "dns"] {
        let report = cluster.fleet(&format!("{question} --timeout 500ms"))?;
        expect_broken(&report, "service-rules-missing")?;
        expect_rows(&report, &["node-1 broken", "node-2 broken"])?;
    }
    Ok(())
}

pub fn no_endpoints(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    cluster.control.create(&[json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "empty"},
        "spec": {"selector": {"app": "empty"}, "clusterIP": "10.96.0.30", "ports": [{"port": 80}]},
    })])?;
    let rule = "nft list ruleset | grep -F 10.96.0.30";
    until("kube-proxy knows it", || cluster.nodes[1].shell(rule))?;
    let explains = |cluster: &Cluster, reasons: &[&str]| {
        let report = cluster.fleet("service default/empty --node node-2")?;
        expect_broken(&report, "no-endpoints")?;
        expect_words(
            &format!(
                "{} {}",
                report.text("headline"),
                report.get("findings.0.evidence")
            ),
            reasons,
        )
    };
    explains(cluster, &["app=empty, matches no pod"])?;

    let pod = |name| workloads::idle("empty", name, cluster.nodes[0].name);
    let mut pods = ["crashing", "unready", "unplaced"].map(pod);
    let never_ready = json!({"exec": {"command": ["false"]}});
    for pod in &mut pods {
        pod["spec"]["containers"][0]["readinessProbe"] = never_ready.clone();
    }
    pods[0]["spec"]["containers"][0]["command"] = json!(["sh", "-c", "exit 7"]);
    pods[2]["spec"]["nodeName"] = Value::Null;
    pods[2]["spec"]["nodeSelector"] = json!({"no": "where"});
    cluster.send_visitors(&mut pods)?;
    let reasons = [
        "default/crashing is crashing (container empty exited with status 7",
        "default/unready is running, and failing the readiness probe",
        "default/unplaced is Pending (Unschedulable",
    ];
    until("the pods have tried", || explains(cluster, &reasons))?;
    cluster.control.kubectl("delete service empty").map(drop)
}

/// A Service whose one endpoint, on node-1, is terminating but still serves.
pub fn draining_and_local(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let (control, client_node) = (&cluster.control, &cluster.nodes[1]);
    let endpoint = json!({
        "addresses": [control.get("pod web-1")?["status"]["podIP"]], "nodeName": "node-1",
        "conditions": {"ready": false, "serving": true, "terminating": true},
    });
    control.create(&[
        json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "old"},
            "spec": {"clusterIP": "10.96.0.31", "ports": [{"port": 80}]},
        }),
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "old", "labels": {"kubernetes.io/service-name": "old"}},
            "ports": [{"port": 8080}], "endpoints": [endpoint],
        }),
    ])?;
    until("it serves", || {
        cluster.exec(CLIENTS[1], "timeout 2 wget -qO- 10.96.0.31")
    })?;
    let question = "service default/old --node node-2 --timeout 500ms";
    let report = cluster.fleet(question)?;
    expect_healthy(&report)?;
    report.has("endpoints.0.node", "node-1")?;
    report.has_hop("request", &[("node", "node-1")])?;

    control.kubectl(r#"patch service old -p '{"spec": {"internalTrafficPolicy": "Local"}}'"#)?;
    // IPVS makes no difference between no endpoints and no local ones. This takes it out of the
    // nftables rules too.
    let (map, key) = (
        "ip kube-proxy no-endpoint-services",
        "10.96.0.31 . tcp . 80",
    );
    let blur = format!(
        "nft 'delete element {map} {{ {key} }}; add element {map} {{ {key} : goto reject-chain }}'"
    );
    until("kube-proxy drops it", || client_node.shell(&blur))?;
    let report = cluster.fleet(question)?;
    expect_broken(&report, "no-local-endpoints")?;
    report.has("nodes.0.causes", json!(["no-local-endpoints"]))?;
    report.mentions("findings.0.evidence", "lists endpoints only on node-1")?;
    control
        .kubectl("delete service/old endpointslice/old --ignore-not-found")
        .map(drop)
}

pub fn probe_limit(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    cluster.nodes[0].add_firewall("forward", "tcp dport 8080 tcp flags syn counter")?;
    let report = cluster.fleet("service default/web --count 500 --max-probes 40")?;
    report.mentions("notes", "share of --max-probes")?;
    let counted =
        cluster.nodes[0].shell("nft list table ip firewall | grep -o 'packets [0-9]*'")?;
    let seen: u32 = counted.trim().trim_start_matches("packets ").parse()?;
    ensure!((1..=40).contains(&seen), "node-1 saw {seen} connections");
    let said = cluster.fleet_exits(2, "dns --max-probes 5")?;
    expect_words(&said, &["2 nodes need --max-probes 40"])
}
