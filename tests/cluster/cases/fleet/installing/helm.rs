//! The chart, with real Helm.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::cases::fleet::lifecycle::DEPLOY;
use crate::cluster::Cluster;
use crate::fleet::{expect_words, import_image};
use crate::setup::wait::until;

const HELM: &str = "helm -n tracing";

pub fn release(cluster: &mut Cluster) -> Result<()> {
    cluster.nodes.iter().try_for_each(import_image)?;
    let (asker, values) = (cluster.account("on-call")?, values());
    let machine = &cluster.control.machine;
    machine.write("/run/values.json", &values.to_string())?;
    let install = format!("{HELM} install team-tools {DEPLOY} --create-namespace");
    for (mistake, words) in [("monitor.port=70000", "port"), ("monitr=true", "monitr")] {
        let said = cluster.administer(&format!("! {install} --set {mistake} 2>&1"))?;
        expect_words(&said, &["schema", words])?;
    }
    cluster.administer(&format!("{install} -f /run/values.json"))?;
    let pod = until("its agent runs", || {
        let pods = cluster.control.get("-n tracing pods")?["items"].take();
        ensure!(pods[0]["status"]["containerStatuses"][0]["ready"] == true);
        ensure!(pods[1].is_null(), "both nodes have one");
        Ok(pods[0].clone())
    })?;
    expect_values(&pod, &values)?;
    let doctor = format!("doctor --node node-2 --kubeconfig {asker}");
    cluster.fleet_exits(0, &format!("{doctor} -n tracing"))?;
    let said = cluster.fleet_exits(2, &format!("{doctor} -n elsewhere"))?;
    expect_words(&said, &["there are some in", "tracing"])?;

    let manifest = format!("{HELM} get manifest team-tools | kubectl get -f - -o name");
    let before = cluster.administer(&manifest)?;
    let said = cluster.fleet_exits(2, "install -n tracing --no-monitor")?;
    expect_words(
        &said,
        &["helm upgrade --reset-then-reuse-values -n tracing team-tools"],
    )?;
    let said = cluster.fleet_exits(0, "uninstall -n tracing")?;
    expect_words(
        &said,
        &[
            "Nothing was removed.",
            "`helm uninstall -n tracing team-tools`",
        ],
    )?;
    ensure!(cluster.administer(&manifest)? == before);
    let set = || cluster.control.get("-n tracing daemonset nettrace");
    ensure!(set()?["metadata"]["generation"] == 1, "it was changed");

    cluster.administer(&format!(
        "{HELM} upgrade --reset-then-reuse-values team-tools {DEPLOY} --set monitor.enabled=false"
    ))?;
    let upgraded = set()?["spec"].to_string();
    ensure!(!upgraded.contains("9800"), "it still has {upgraded}");
    let kinds = "daemonsets,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings";
    let left = cluster.administer(&format!(
        "{HELM} uninstall team-tools >&2
         kubectl -n tracing get {kinds} -l helm.sh/chart -o name
         kubectl delete namespace tracing --wait=false"
    ))?;
    ensure!(!left.contains("nettrace"), "it left {left}");
    Ok(())
}

fn values() -> Value {
    let linux = json!({"key": "kubernetes.io/os", "operator": "Exists"});
    let preferred = json!([{"weight": 1, "preference": {"matchExpressions": [linux]}}]);
    json!({
        "image": {"pullPolicy": "Never"},
        "imagePullSecrets": [{"name": "registry"}],
        "monitor": {"enabled": true, "port": 9800},
        "nodeSelector": {"kubernetes.io/hostname": "node-2"},
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
        "tolerations": [{"effect": "NoSchedule", "operator": "Exists"}],
        "resources": {"requests": {"memory": "20Mi"}},
        "priorityClassName": "system-node-critical",
        "podAnnotations": {"note": "a: b\n---\n{{ c }}"},
        "podLabels": {"team": "no", "app.kubernetes.io/instance": "must-not-count"},
        // Some machines that run this test cannot grant it.
        "sysResource": false,
        "openshift": true,
        "rbac": {"askers": [{"kind": "ServiceAccount", "namespace": "default", "name": "on-call"}]},
    })
}

fn expect_values(pod: &Value, values: &Value) -> Result<()> {
    let preferred = "/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";
    let places = [
        ("/image/pullPolicy", "/spec/containers/0/imagePullPolicy"),
        ("/imagePullSecrets", "/spec/imagePullSecrets"),
        ("/monitor/port", "/spec/containers/0/ports/0/containerPort"),
        ("/nodeSelector/kubernetes.io~1hostname", "/spec/nodeName"),
        (preferred, &format!("/spec{preferred}")),
        ("/tolerations/0", "/spec/tolerations/0"),
        ("/resources", "/spec/containers/0/resources"),
        ("/priorityClassName", "/spec/priorityClassName"),
        ("/podAnnotations/note", "/metadata/annotations/note"),
        ("/podLabels/team", "/metadata/labels/team"),
    ];
    for (value, field) in places {
        let found = pod.pointer(field);
        ensure!(
            found.is_some() && found == values.pointer(value),
            "{field} is {found:?}"
        );
    }
    Ok(())
}
