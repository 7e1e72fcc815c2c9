//! `install` on agents that are there already.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cluster::Cluster;
use crate::fleet::{IMAGE, expect_words};

const NEXT_IMAGE: &str = "localhost/nettrace:next";

pub fn install_again(cluster: &mut Cluster) -> Result<()> {
    cluster.install_agents("--monitor")?;
    let kubectl = |arguments: &str| cluster.control.kubectl(&format!("-n nettrace {arguments}"));
    for node in &cluster.nodes {
        node.shell(&format!("ctr -n k8s.io images tag {IMAGE} {NEXT_IMAGE}"))?;
    }
    let pods = || kubectl("get pods -l app.kubernetes.io/instance=nettrace -o name");
    let working = pods()?;
    let said = cluster.fleet_exits(2, "install --deadline 120s --image localhost/nettarce:dev")?;
    expect_words(
        &said,
        &["the change was not made", "localhost/nettarce:dev"],
    )?;
    ensure!(pods()? == working, "a mistyped image cost working agents");
    let sets = kubectl("get daemonsets -o name")?;
    ensure!(sets == "daemonset.apps/nettrace\n", "it left {sets}");

    // The user changes one thing, and takes another away.
    let limits = json!({"name": "agent", "resources": {"limits": {"cpu": null, "memory": "1Gi"}}});
    let patch = json!({"spec": {"template": {"spec": {"containers": [limits]}}}});
    kubectl(&format!("patch daemonset nettrace -p '{patch}'"))?;
    cluster.install_agents("")?;
    let said = cluster.install_agents(&format!("--image {NEXT_IMAGE}"))?;
    let new_image = format!("image: {IMAGE} → {NEXT_IMAGE}");
    expect_words(
        &said,
        &[&new_image, "monitor mode: on, port 9753 (unchanged)"],
    )?;
    let said = cluster.install_agents("--monitor")?;
    expect_words(&said, &[&format!("image: {NEXT_IMAGE} (unchanged)")])?;
    let runs = |image: &str, mode: &str| {
        let pods = "-n nettrace pods -l app.kubernetes.io/instance=nettrace";
        let agent = &cluster.control.get(pods)?["items"][0]["spec"]["containers"][0];
        ensure!(
            (&agent["image"], &agent["args"][1]) == (&json!(image), &json!(mode))
                && agent["resources"]["limits"] == json!({"memory": "1Gi"}),
            "the agent is {agent}"
        );
        Ok(())
    };
    runs(NEXT_IMAGE, "monitor")?;

    let said = cluster.install_agents("--no-monitor")?;
    expect_words(&said, &["monitor mode: on, port 9753 → off"])?;
    runs(NEXT_IMAGE, "idle")
}
