//! `uninstall`, among things that are not nettrace's to remove.

use anyhow::{Result, ensure};
use lab::report::Report;
use serde_json::{Value, json};

use super::lifecycle::{DEPLOY, nothing_is_left};
use crate::cluster::Cluster;
use crate::fleet::{await_line, expect_words, finished};
use crate::setup::wait::until;

const UNINSTALL: &str = "uninstall --deadline 120s";
const USERS_OWN: &str = "configmap/mine secret/mine rolebinding/mine";

pub fn uninstall(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("")?;
    let kubectl = |arguments: &str| cluster.control.kubectl(&format!("-n nettrace {arguments}"));
    let run = "dns --watch --ephemeral --deadline 120s --node node-1";
    let mut living = cluster.start_fleet(&format!("{run} --json"))?;
    let mut killed = cluster.start_fleet(&format!("{run} -n default"))?;
    cluster.control.create(&[widget_definition()])?;
    kubectl("create configmap mine")?;
    kubectl("create secret generic mine")?;
    kubectl("create rolebinding mine --clusterrole=view --user=me")?;
    let widget = json!({
        "apiVersion": "example.test/v1", "kind": "Widget",
        "metadata": {"namespace": "nettrace", "name": "mine"},
    });
    until("widgets are served", || {
        cluster.control.create(std::slice::from_ref(&widget))
    })?;
    until("both runs have agents", || {
        kubectl("get daemonsets -A -l nettrace/ephemeral -o name | wc -l | grep -x 2")
    })?;
    cluster.signal_fleet("KILL", "-n default")?;
    killed.wait()?;

    let said = cluster.fleet_exits(0, UNINSTALL)?;
    let (removed, kept) = said.split_once("Kept").unwrap_or_default();
    expect_words(
        removed,
        &["DaemonSet nettrace/nettrace", "DaemonSet default/nettrace-"],
    )?;
    let contents = "ConfigMap mine, Secret mine, RoleBinding mine and Widget mine";
    expect_words(
        kept,
        &[
            "an --ephemeral run is using it",
            &format!("it also holds {contents}."),
        ],
    )?;
    kubectl(&format!("delete {USERS_OWN} widget/mine"))?;
    await_line(&mut living, "watching")?;
    cluster.signal_fleet("HUP", "--json")?;
    let run = finished(living.wait_with_output()?)?;
    Report::of(&run)?.has("nodes.0.absence", Value::Null)?;
    expect_words(
        &run.stderr,
        &["removing DaemonSet", "and namespace nettrace-"],
    )?;

    let verbs = "get,list,delete";
    let limited = cluster.user("remover", verbs, "namespaces,daemonsets,pods")?;
    let said = until("it has its rights", || {
        cluster.fleet_exits(
            0,
            &format!("{UNINSTALL} -n nettrace --kubeconfig {limited}"),
        )
    })?;
    expect_words(
        &said,
        &["Kept namespace nettrace", "cannot list", "forbidden"],
    )?;
    let said = cluster.fleet_exits(0, UNINSTALL)?;
    expect_words(&said, &["Removed namespace nettrace."])?;
    nothing_is_left(cluster)?;
    expect_words(
        &cluster.fleet_exits(0, "uninstall")?,
        &["nothing to remove"],
    )
}

pub fn made_by_others(cluster: &mut Cluster) -> Result<()> {
    let kubectl = |arguments: &str| cluster.control.kubectl(&format!("-n nettrace {arguments}"));
    kubectl(&format!("apply -k {DEPLOY}"))?;
    let silent_run = podless_set("nettrace-0a1b2c", &["agent", "idle"]);
    cluster.control.create(&[silent_run])?;
    let said = cluster.fleet_exits(0, UNINSTALL)?;
    expect_words(
        &said,
        &[
            "Removed DaemonSet nettrace/nettrace.",
            "Kept DaemonSet nettrace/nettrace-0a1b2c",
            "Kept namespace nettrace: nettrace did not make it",
        ],
    )?;

    cluster
        .control
        .create(&[podless_set("nettrace", &["--drop"])])?;
    expect_words(&cluster.fleet_exits(2, "install")?, &["is left alone"])?;
    let said = cluster.fleet_exits(0, "uninstall -n nettrace")?;
    expect_words(&said, &["Removed DaemonSet nettrace/nettrace-0a1b2c."])?;
    let namesake = cluster.control.get("-n nettrace daemonset nettrace")?;
    ensure!(namesake["metadata"]["generation"] == 1, "it was changed");
    kubectl("get namespace nettrace | grep Active")?;
    kubectl("delete namespace nettrace --wait=false").map(drop)
}

/// Labelled as ours are, and as Helm would label any chart called nettrace.
fn podless_set(name: &str, arguments: &[&str]) -> Value {
    let labels = json!({"app.kubernetes.io/name": "nettrace", "app.kubernetes.io/instance": name});
    let container = json!({"name": "agent", "image": "localhost/other", "args": arguments});
    json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet",
        "metadata": {"namespace": "nettrace", "name": name, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels},
            "spec": {"nodeSelector": {"no": "where"}, "containers": [container]},
        }},
    })
}

fn widget_definition() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.test"},
        "spec": {
            "group": "example.test", "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
