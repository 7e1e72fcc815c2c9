//! Getting nettrace onto the nodes, and off them.

use anyhow::{Result, ensure};
use lab::sandbox::NETTRACE;
use serde_json::json;

use crate::ask::{ask_with, expect_healthy};
use crate::cluster::Cluster;
use crate::fleet::{IMAGE, agents, expect_rows, expect_words, import_image};
use crate::setup::control_plane::{PKI, kubeconfig};
use crate::setup::node::Node;
use crate::setup::wait::until;

pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
const CAP_SYS_RESOURCE: u32 = 24;

pub fn install(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let changed = cluster
        .control
        .kubectl(&format!("diff -k {DEPLOY} | grep '^[-+] '"))?;
    let expected = ["generation:", "maxUnavailable:", "SYS_RESOURCE"];
    let is_expected = |line: &str| expected.iter().any(|word| line.contains(word));
    ensure!(
        changed.lines().all(is_expected),
        "kustomize would change {changed}"
    );
    for node in &cluster.nodes {
        let idle = agents(node, "idle")?;
        ensure!(idle.len() == 1, "{} has the agents {idle:?}", node.name);
        let process = format!("/proc/{}", idle[0]);
        node.shell(&format!("cmp {process}/exe {NETTRACE}"))?;
        // Some machines that run this test lack it themselves, and the agents then have to do without.
        ensure!(
            has_sys_resource(node, &process, "CapEff")?
                == has_sys_resource(node, "/proc/self", "CapBnd")?,
            "the agent has SYS_RESOURCE only if the node does, and then always"
        );
        let descriptors = node.shell(&format!("ls -l {process}/fd"))?;
        ensure!(!descriptors.contains("bpf"), "it holds {descriptors}");
        let listeners = node.shell("ss -Hlntup")?;
        ensure!(!listeners.contains("nettrace"), "it listens: {listeners}");
        let mounts = node.shell(&format!("cat {process}/mounts"))?;
        ensure!(!mounts.contains("serviceaccount"), "it has an API token");
    }
    Ok(())
}

fn has_sys_resource(node: &Node, process: &str, set: &str) -> Result<bool> {
    let mask = node.shell(&format!("grep {set} {process}/status | cut -f2"))?;
    Ok(u64::from_str_radix(mask.trim(), 16)? & (1 << CAP_SYS_RESOURCE) != 0)
}

pub fn bad_input(cluster: &mut Cluster) -> Result<()> {
    let closed = kubeconfig("https://127.0.0.1:1", &format!("{PKI}/ca.crt"), json!({}));
    cluster.control.machine.write("/run/closed.conf", &closed)?;
    let mistakes = [
        ("dns -n nowhere", "run `nettrace fleet install`"),
        ("dns --kubeconfig /run/absent.conf", "/run/absent.conf"),
        (
            "dns --kubeconfig /run/closed.conf",
            "127.0.0.1:1/ cannot be reached",
        ),
        ("dns --context elsewhere", "elsewhere"),
        ("dns --node node-9", "no Linux node node-9"),
        ("dns -l pool=none", "no Linux node matches"),
        ("dns --pod default/nobody", "no pod default/nobody"),
        ("dns --write /run/lab", "not empty"),
        ("dns --write /run/lab --redact", "not empty"),
        ("install -n nowhere --metrics-port 9000", "add --monitor"),
        ("service default/nothing", "no Service default/nothing"),
        ("service default/web:81", "it has 80/tcp"),
        ("service 10.96.9.9", "its ports are not known"),
    ];
    mistakes.into_iter().try_for_each(|(arguments, words)| {
        expect_words(&cluster.fleet_exits(2, arguments)?, &[words])
    })
}

/// In a namespace that is not ours, which has to survive it.
pub fn ephemeral(cluster: &mut Cluster) -> Result<()> {
    cluster.nodes.iter().try_for_each(import_image)?;
    let report = cluster.fleet("dns --ephemeral --deadline 120s -n default --node node-2")?;
    expect_healthy(&report)?;
    expect_rows(&report, &["node-2 healthy"])?;
    until("the agents are gone", || nothing_is_left(cluster))?;
    let namespace = cluster.control.get("namespace default")?;
    ensure!(namespace["status"]["phase"] == "Active");
    Ok(())
}

pub fn kubectl_debug_node(cluster: &mut Cluster) -> Result<()> {
    import_image(&cluster.nodes[0])?;
    let made = cluster.control.kubectl(&format!(
        "debug node/node-1 --profile=sysadmin --image={IMAGE} -- nettrace dns --json"
    ))?;
    let pod = made.split(' ').find(|word| word.starts_with("node-debug"));
    let pod = pod.unwrap_or_default();
    until("the pod has run", || {
        let phase = &cluster.control.get(&format!("pod {pod}"))?["status"]["phase"];
        ensure!(phase == "Succeeded" || phase == "Failed", "it is {phase}");
        Ok(())
    })?;
    let mut logs = cluster.control.machine.command();
    logs.args(["kubectl", &format!("--kubeconfig={PKI}/admin.conf")]);
    logs.args(["logs", pod]);
    let report = ask_with(logs, "$ kubectl debug node/node-1 -- nettrace dns")?;
    cluster.control.kubectl(&format!("delete pod {pod}"))?;
    expect_healthy(&report)?;
    report.has("visibility.tracepoints", true)?;
    report.mentions("exchanges", "default/client-1").map(drop)
}

pub fn nothing_is_left(cluster: &Cluster) -> Result<()> {
    let kinds = "namespaces,daemonsets,pods,controllerrevisions";
    let objects = cluster
        .control
        .kubectl(&format!("get {kinds} -A -o name"))?;
    ensure!(!objects.contains("nettrace"), "the API has {objects}");
    for node in &cluster.nodes {
        ensure!(agents(node, "")?.is_empty(), "{} has an agent", node.name);
        let tables = node.shell("nft list tables")?;
        ensure!(!tables.contains("nettrace"), "{} has {tables}", node.name);
    }
    Ok(())
}
