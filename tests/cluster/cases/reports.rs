//! The failures that nettrace exists for. The second report needs a guest, and is in `guest/`.

use anyhow::{Result, ensure};
use lab::proxy::Mode;

use crate::ask::{ask, expect_broken, expect_healthy};
use crate::cluster::{CLIENTS, CLUSTER_NAME, Cluster};
use crate::setup::control_plane::{ADDRESS, API_PORT};
use crate::setup::node::Node;
use crate::setup::wait::until;
use crate::setup::workloads;

/// DNS fails only where the client and CoreDNS share a bridge.
pub fn bridge_netfilter_off(cluster: &mut Cluster) -> Result<()> {
    for node in &cluster.nodes {
        node.shell("sysctl -qw net.bridge.bridge-nf-call-iptables=0")?;
    }
    cluster.confirm_dns_is_broken(CLIENTS[0])?;
    cluster.look_up(CLIENTS[1], CLUSTER_NAME)?;
    expect_healthy(&cluster.ask(1, "dns")?)?;

    let report = cluster.ask(0, "dns")?;
    expect_broken(&report, "bridge-netfilter-off")?;
    report.finding_has(&[("confidence", "proven"), ("place.node", "node-1")])?;
    report.offers_a_fix()?;
    let run = |list| cluster.nodes[0].shell(&report.strings(list).join("\n"));
    run("findings.0.fix.commands")?;
    cluster.look_up(CLIENTS[0], CLUSTER_NAME)?;
    run("findings.0.fix.undo")?;
    cluster.confirm_dns_is_broken(CLIENTS[0])
}

/// kube-proxy runs, but its kubeconfig names a port on which there is no API server.
pub fn kube_proxy_not_syncing(cluster: &mut Cluster) -> Result<()> {
    cluster.replace_kube_proxies(&[1], API_PORT + 1)?;
    cluster.wait_for_log("app=kube-proxy,node=node-2", "connection refused")?;
    cluster.confirm_dns_is_broken(CLIENTS[1])?;
    for question in ["doctor", "dns"] {
        let report = cluster.ask(1, question)?;
        expect_broken(&report, "kube-proxy-not-syncing")?;
        report.finding_mentions(format!("{ADDRESS}:{}", API_PORT + 1))?;
    }
    Ok(())
}

/// CoreDNS inherits a loopback nameserver from the node, and so forwards to itself.
pub fn dns_loop(cluster: &mut Cluster) -> Result<()> {
    cluster.nodes[0].write("/etc/resolv.conf", "nameserver 127.0.0.1\n")?;
    let pod = cluster.replace_coredns()?;
    until("CoreDNS has crashed twice", || {
        let pod = cluster.control.get(&format!("-n kube-system pod {pod}"))?;
        let status = &pod["status"]["containerStatuses"][0];
        let is_down = status["state"]["running"].is_null();
        ensure!(
            is_down && status["restartCount"].as_u64() > Some(0),
            "its status is {status}"
        );
        Ok(())
    })?;
    cluster.confirm_dns_is_broken(CLIENTS[0])?;
    for question in ["doctor", "dns"] {
        let report = cluster.ask(0, question)?;
        expect_broken(&report, "dns-loop")?;
        report.mentions("findings.0.summary", "/etc/resolv.conf")?;
    }
    Ok(())
}

/// A new node's kubelet expects systemd-resolved. No pod starts there, not even kube-proxy's, so
/// its mode plays no part.
pub fn resolv_conf_missing(cluster: &mut Cluster) -> Result<()> {
    let file = "/run/systemd/resolve/resolv.conf";
    let node = Node::start(3, &cluster.control, &cluster.cgroup)?;
    node.start_kubelet(&format!("resolvConf: {file}\n"))?;
    cluster.control.create(&workloads::kube_proxy(
        "kube-proxy-stuck",
        node.name,
        Mode::Nftables,
        API_PORT,
    ))?;
    cluster
        .control
        .create(&[workloads::idle("stuck", "stuck", node.name)])?;
    let search =
        format!("get events --field-selector involvedObject.name=stuck | grep 'open {file}'");
    until("the pod fails to start", || {
        cluster.control.kubectl(&search)
    })?;

    let check = |question| {
        let report = ask(&node, question)?;
        expect_broken(&report, "resolv-conf-missing")?;
        report.mentions("findings.0.summary", file).map(drop)
    };
    check("dns")?;
    node.stop_daemon("kubelet")?;
    check("doctor")?;
    check("dns")
}

/// An outdated health check asks for a page that the server no longer has.
pub fn health_check_fails(cluster: &mut Cluster) -> Result<()> {
    let said = cluster.exec(CLIENTS[0], "timeout 2 wget -qO- web/healthz 2>&1 || true")?;
    ensure!(
        said.contains("404"),
        "the health check did not fail as planned: {said}"
    );
    for question in ["dns web", "service default/web"] {
        let report = cluster.ask(0, &format!("{question} --pod default/client-1"))?;
        expect_healthy(&report)?;
        for list in ["tested", "not_tested"] {
            let sentences = report.strings(list);
            let is_text = sentences.len() == report.list(list).len();
            ensure!(
                is_text && !sentences.is_empty(),
                "`{list}` is {}",
                report.get(list)
            );
        }
    }
    Ok(())
}

/// Clients see only a Service without endpoints; the cause is on CoreDNS's own way out.
pub fn coredns_cut_off(cluster: &mut Cluster) -> Result<()> {
    let rule = format!("ip daddr {ADDRESS} tcp dport {API_PORT} drop");
    cluster.nodes[0].add_firewall("forward", &rule)?;
    cluster.replace_coredns()?;
    cluster.wait_for_log("app=coredns", "Still waiting on")?;
    cluster.confirm_dns_is_broken(CLIENTS[0])?;
    let report = cluster.ask(0, "dns")?;
    expect_broken(&report, "firewall-drop")?;
    report.finding_has(&[("rule.table", "firewall"), ("rule.chain", "forward")])
}
