//! kustomize, Helm and `--dry-run` must make the same objects of the same choices.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::cases::fleet::lifecycle::DEPLOY;
use crate::cluster::Cluster;
use crate::fleet::expect_words;

const DRY_RUN: &str = "nettrace fleet install --dry-run --offline";

pub fn manifests_agree(cluster: &mut Cluster) -> Result<()> {
    let template = format!("helm template any-name {DEPLOY}");
    let plain = objects(cluster, &format!("kubectl kustomize {DEPLOY}"))?;
    agree(&plain, &objects(cluster, DRY_RUN)?)?;
    // Helm is given its namespace.
    agree(
        &plain[1..],
        &objects(cluster, &format!("{template} -n nettrace"))?,
    )?;

    let overlay = json!({
        "namespace": "tools",
        "resources": [format!("../..{DEPLOY}")],
        "components": [format!("../..{DEPLOY}/openshift")],
        "images": [{"name": "localhost/nettrace", "newName": "registry.test/n", "newTag": "1"}],
    });
    let machine = &cluster.control.machine;
    machine.write("/run/overlay/kustomization.yaml", &overlay.to_string())?;
    let options = format!("{DRY_RUN} -n tools --image registry.test/n:1 --openshift");
    agree(
        &objects(cluster, "kubectl kustomize /run/overlay")?,
        &objects(cluster, &options)?,
    )?;
    let values = "--set image.repository=registry.test/n --set-string image.tag=1 \
                  --set openshift=true,monitor.enabled=true";
    for (option, value) in [("", ""), ("--metrics-port 9800", ",monitor.port=9800")] {
        agree(
            &objects(cluster, &format!("{options} --monitor {option}"))?[1..],
            &objects(cluster, &format!("{template} -n tools {values}{value}"))?,
        )?;
    }

    let values = "--set agents.enabled=false,openshift=true \
                  --set 'rbac.installers[0].kind=Group,rbac.installers[0].name=team'";
    let mut roles = objects(cluster, &format!("{template} -n nettrace {values}"))?;
    roles.retain(|object| object["roleRef"].is_null());
    ensure!(roles[0]["metadata"]["name"] == "nettrace-read-nettrace");
    roles[0]["metadata"]["name"] = "nettrace-read".into();
    agree(
        &objects(cluster, &format!("kubectl kustomize {DEPLOY}/rbac"))?,
        &roles,
    )?;

    let chart = cluster.administer(&format!("helm show chart {DEPLOY}"))?;
    let versions = ["appVersion", "version"];
    let versions = versions.map(|key| format!("{key}: {}\n", env!("CARGO_PKG_VERSION")));
    expect_words(&chart, &[&versions[0], &versions[1]])
}

/// What `command` prints, as kubectl reads it, less Helm's own labels. A Namespace comes first.
pub fn objects(cluster: &Cluster, command: &str) -> Result<Vec<Value>> {
    let json = cluster.administer(&format!(
        "{command} >/run/manifest
         kubectl label --local -f /run/manifest -o json helm.sh/chart- app.kubernetes.io/managed-by-"
    ))?;
    let objects = serde_json::Deserializer::from_str(&json).into_iter();
    let mut objects = objects.collect::<Result<Vec<Value>, _>>()?;
    objects.sort_by_key(|it| {
        let name = format!("{} {}", it["kind"], it["metadata"]["name"]);
        (it["kind"] != "Namespace", name)
    });
    Ok(objects)
}

fn agree(one: &[Value], other: &[Value]) -> Result<()> {
    ensure!(
        !one.is_empty() && one == other,
        "these differ:\n{}\n{}",
        json!(one),
        json!(other)
    );
    Ok(())
}
