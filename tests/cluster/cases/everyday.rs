//! A healthy cluster, asked in each of the usual ways.

use anyhow::{Context, Result, ensure};
use lab::report::Report;

use super::MODES;
use crate::ask::{ask_with, expect_healthy};
use crate::cluster::{CLIENTS, CLUSTER_NAME, Cluster};
use crate::setup::control_plane::{OUTSIDE_NAME, PKI};
use crate::setup::workloads::{self, NODE_PORT, WEB_IP};

/// Over all the modes.
const QUIET_RUNS: usize = 100;

pub fn dns_picks_real_pods(cluster: &mut Cluster) -> Result<()> {
    for node in 0..2 {
        let report = cluster.ask(node, "dns")?;
        expect_healthy(&report)?;
        starts_in_a_pod_of(node, &report)?;
    }
    // The server is named too, on the node that has it.
    cluster
        .ask(0, "dns")?
        .mentions("exchanges", "kube-system/coredns-")
        .map(drop)
}

pub fn named_pod(cluster: &mut Cluster) -> Result<()> {
    for question in [
        "dns",
        "service default/web",
        "service default/web:http",
        &format!("service {WEB_IP}:80"),
    ] {
        let report = cluster.ask(1, &format!("{question} --pod default/web-2"))?;
        expect_healthy(&report)?;
        report.mentions("exchanges", "default/web-2")?;
    }
    Ok(())
}

pub fn outside_name(cluster: &mut Cluster) -> Result<()> {
    cluster.look_up(CLIENTS[0], OUTSIDE_NAME)?;
    let report = cluster.ask(0, &format!("dns {OUTSIDE_NAME} --pod default/client-1"))?;
    expect_healthy(&report)?;
    report.mentions("exchanges", OUTSIDE_NAME).map(drop)
}

pub fn host_network_pod(cluster: &mut Cluster) -> Result<()> {
    cluster.add_visitors(&mut [workloads::host_network("agent", cluster.nodes[1].name)])?;
    cluster.look_up("agent", CLUSTER_NAME)?;
    let report = cluster.ask(1, "dns --pod default/agent")?;
    expect_healthy(&report)?;
    // The node's own resolv.conf names another server.
    report
        .mentions("exchanges", format!("{}:53", workloads::DNS_IP))
        .map(drop)
}

pub fn node_port(cluster: &mut Cluster) -> Result<()> {
    let target = format!("{}:{NODE_PORT}", cluster.nodes[0].address);
    cluster.exec(CLIENTS[0], &format!("timeout 2 wget -qO- {target}"))?;
    for (node, source) in [
        (0, "--host"),
        (0, "--pod default/client-1"),
        (1, "--pod default/client-2"),
    ] {
        let report = cluster.ask(node, &format!("service {target} {source}"))?;
        expect_healthy(&report)?;
        report.mentions("exchanges", &target)?;
    }
    Ok(())
}

pub fn doctor_is_content(cluster: &mut Cluster) -> Result<()> {
    (0..2).try_for_each(|node| expect_healthy(&cluster.ask(node, "doctor")?))
}

/// As under `kubectl debug node`: kubelet's files are only under /proc/1/root.
pub fn from_a_debug_pod(cluster: &mut Cluster) -> Result<()> {
    cluster.add_visitors(&mut [workloads::debugger("debugger", cluster.nodes[0].name)])?;
    let mut command = cluster.control.machine.command();
    command.args(["kubectl", &format!("--kubeconfig={PKI}/admin.conf")]);
    command.args(["exec", "debugger", "--", "/nettrace", "dns", "--json"]);
    let report = ask_with(command, "debugger# nettrace dns")?;
    expect_healthy(&report)?;
    starts_in_a_pod_of(0, &report)
}

pub fn no_false_alarm_under_traffic(cluster: &mut Cluster) -> Result<()> {
    // Some of the traffic fails, as some always does: a closed port, and a name that is not there.
    let script = format!(
        "while true; do
             wget -qO- web; nslookup nothing.default.svc.cluster.local >/dev/null
             nc -w 1 127.0.0.1 9 2>/dev/null; nslookup {OUTSIDE_NAME} >/dev/null; usleep 20000
         done"
    );
    let names = ["traffic-1", "traffic-2"];
    let mut pods = [0, 1]
        .map(|node| workloads::script("traffic", names[node], cluster.nodes[node].name, &script));
    cluster.add_visitors(&mut pods)?;
    let fetched = |pod| {
        anyhow::Ok(
            cluster
                .control
                .kubectl(&format!("logs {pod}"))?
                .matches("web-")
                .count(),
        )
    };
    let before = [fetched(names[0])?, fetched(names[1])?];

    let questions = [
        "dns",
        "service default/web",
        &format!("dns {OUTSIDE_NAME}"),
        "service default/kubernetes",
        "doctor",
    ];
    for run in 0..QUIET_RUNS.div_ceil(MODES.len()) {
        let report = cluster.ask(run % 2, questions[run % questions.len()])?;
        expect_healthy(&report).with_context(|| format!("run {run}"))?;
    }
    for (pod, before) in names.into_iter().zip(before) {
        ensure!(fetched(pod)? > before, "{pod} made no traffic");
    }
    Ok(())
}

fn starts_in_a_pod_of(node: usize, report: &Report) -> Result<()> {
    let pods = ["client", "web"].map(|app| format!("default/{app}-{}", node + 1));
    let is_named = |pod| report.mentions("exchanges", pod).is_ok();
    ensure!(
        pods.iter().any(is_named),
        "no journey names one of {pods:?}"
    );
    Ok(())
}
