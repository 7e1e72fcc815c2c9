//! `install --dry-run`, with and without a cluster.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::agreement::objects;
use crate::cluster::Cluster;
use crate::fleet::{exits, expect_words};
use crate::setup::control_plane::{PKI, kubeconfig};

const DRY_RUN: &str = "nettrace fleet install --dry-run -n piped";

pub fn piped_to_kubectl(cluster: &mut Cluster) -> Result<()> {
    without_a_cluster(cluster)?;
    let options = "--image registry.test/n:1 --monitor -l '!spot' --node node-2";
    let first = objects(cluster, &format!("{DRY_RUN} {options}"))?;
    let namespaces = cluster.control.kubectl("get namespaces -o name")?;
    ensure!(!namespaces.contains("piped"), "it made its namespace");
    ensure!(first[0]["kind"] == "Namespace", "it has {}", json!(first));
    // Made as `install` makes it, with no note of what kubectl applied.
    cluster.administer("kubectl create -f /run/manifest")?;
    let pod = || -> Result<Value> {
        Ok(cluster.control.get("-n piped daemonset nettrace")?["spec"]["template"].take())
    };
    let before = pod()?;
    expect_words(&before.to_string(), &["--port=9753", "spot", "node-2"])?;

    let change = format!("{DRY_RUN} --no-monitor --all-nodes");
    let said = cluster.administer(&format!("{change} 2>&1 >/run/change"))?;
    expect_words(&said, &["on, port 9753 → off", "Nothing was changed."])?;
    ensure!(pod()? == before, "it changed the agents");
    let applied = cluster.administer("kubectl apply -f - </run/change")?;
    ensure!(
        applied == "daemonset.apps/nettrace configured\n",
        "{applied}"
    );
    let after = pod()?.to_string();
    expect_words(&after, &["registry.test/n:1", "idle"])?;
    ensure!(
        !after.contains("9753") && !after.contains("node-2"),
        "it kept too much: {after}"
    );

    cluster.administer(&format!(
        "{DRY_RUN} --metrics-port 9800 --monitor --json | kubectl apply -f -"
    ))?;
    expect_words(&pod()?.to_string(), &["--port=9800", "registry.test/n:1"])?;
    cluster.administer("kubectl delete namespace piped --wait=false")?;
    Ok(())
}

fn without_a_cluster(cluster: &Cluster) -> Result<()> {
    // Each would be something else if it went unquoted.
    let values = [
        "y",
        "no",
        "on",
        "null",
        "1e3",
        "0x1f",
        "1_000",
        "010",
        "2001-02-03",
        "1.0",
    ];
    let image = "a: b #\n---\n{c}\u{1b}[0m";
    let options = format!("--image '{image}' -l 'a in ({})'", values.join(","));
    let printed = objects(cluster, &format!("KUBECONFIG=/absent; {DRY_RUN} {options}"))?;
    let pod = &printed[1]["spec"]["template"]["spec"];
    let required =
        &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    ensure!(
        pod["containers"][0]["image"] == image
            && required["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] == json!(values),
        "kubectl reads {pod}"
    );

    let closed = kubeconfig("https://127.0.0.1:1", &format!("{PKI}/ca.crt"), json!({}));
    cluster.control.machine.write("/run/down.conf", &closed)?;
    let mut command = cluster.fleet_command("install --dry-run");
    command.env("KUBECONFIG", "/run/down.conf");
    let said = exits(2, command, "install --dry-run")?;
    expect_words(&said, &["add --offline", "cannot be reached"])?;
    let mistakes = [
        ("--kubeconfig /run/absent.conf", "/run/absent.conf"),
        ("--node node-9", "no Linux node node-9"),
        ("--offline -l a=b=c", "cannot compare a with 'b=c'"),
        ("--offline --metrics-port 9000", "add --monitor"),
    ];
    mistakes.into_iter().try_for_each(|(options, words)| {
        let said = cluster.fleet_exits(2, &format!("install --dry-run {options}"))?;
        expect_words(&said, &[words])
    })
}
