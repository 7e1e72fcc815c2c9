//! `fleet uninstall`: removes the agents that stay, and those of runs that were killed.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::ListParams;
use tokio::time::{Instant, sleep};
use tracer_model::text::{count, list};

use super::{Installation, POLL, ephemeral, namespace, openshift, rights};
use crate::fleet::api::Cluster;
use crate::fleet::manifest::{AgentSet, EPHEMERAL_LABEL, NAME, NAME_LABEL, Release};
use crate::fleet::progress::say;

#[derive(Default)]
pub struct Removal {
    pub removed: Vec<String>,
    /// What was left on purpose, and why.
    pub kept: Vec<(String, String)>,
    /// What outlasted the deadline.
    pub remaining: Vec<String>,
}

/// With no namespace named: the usual one, and killed runs wherever they are.
pub async fn uninstall(cluster: &Cluster, named: Option<&str>) -> Result<Removal> {
    let home = named.unwrap_or(NAME);
    let mut namespaces = BTreeSet::from([home.to_owned()]);
    if named.is_none() {
        namespaces.extend(namespaces_of_runs(cluster).await?);
    }
    let mut removal = Removal::default();
    let unwanted = unwanted_agents(cluster, &namespaces, named, &mut removal).await?;
    for agents in &unwanted {
        removal.removed.extend(agents.delete(cluster).await?);
    }
    for name in &namespaces {
        openshift::revoke(cluster, name, None, &mut removal).await?;
        let Some(found) = namespace::find(cluster, name).await? else {
            continue;
        };
        let is_home = name == home;
        if namespace::is_for_one_run(&found) || (is_home && namespace::is_ours(&found)) {
            namespace::remove(cluster, &found, &mut removal).await?;
        } else if is_home && unwanted.iter().any(|agents| agents.namespace == home) {
            let why = "nettrace did not make it, or another tool manages it".to_owned();
            removal.kept.push((format!("namespace {name}"), why));
        }
    }
    let deadline = Instant::now() + cluster.deadline;
    loop {
        removal.remaining.clear();
        for name in &namespaces {
            removal.remaining.extend(remains(cluster, name).await?);
        }
        if removal.remaining.is_empty() || Instant::now() >= deadline {
            return Ok(removal);
        }
        sleep(POLL).await;
    }
}

async fn namespaces_of_runs(cluster: &Cluster) -> Result<Vec<String>> {
    let of_runs =
        || ListParams::default().labels(&format!("{NAME_LABEL}={NAME},{EPHEMERAL_LABEL}"));
    let (namespaces, sets) = (cluster.all::<Namespace>(), cluster.all::<AgentSet>());
    let mut names = cluster
        .list(&namespaces, of_runs(), |it| it.name_any())
        .await?;
    match cluster.list(&sets, of_runs(), |it| it.namespace()).await {
        Ok(borrowed) => names.extend(borrowed.into_iter().flatten()),
        Err(error) => {
            say(&format!(
                "not looking for runs in other namespaces: {error:#}"
            ));
            for name in std::mem::take(&mut names) {
                if rights::may_on_daemon_sets(cluster, "list", &name).await {
                    names.push(name);
                }
            }
        }
    }
    Ok(names)
}

async fn unwanted_agents(
    cluster: &Cluster,
    namespaces: &BTreeSet<String>,
    named: Option<&str>,
    removal: &mut Removal,
) -> Result<Vec<Installation>> {
    let (mut unwanted, mut runs) = (Vec::new(), Vec::new());
    for namespace in namespaces {
        let sets = cluster.agent_sets(namespace).await?;
        // Then the command can have no other aim than the runs in that namespace.
        let is_aimed_at_runs = named.is_some() && sets.iter().all(ephemeral::is_of_one_run);
        for set in sets {
            let agents = Installation {
                namespace: namespace.clone(),
                name: set.name_any(),
            };
            if let Some(release) = Release::of(&set.metadata) {
                let why = format!(
                    "it belongs to a Helm release, which `{}` removes",
                    release.command("uninstall")
                );
                removal.kept.push((agents.describe(), why));
                continue;
            }
            match (ephemeral::is_of_one_run(&set), ephemeral::heartbeat(&set)) {
                (false, _) if namespace == named.unwrap_or(NAME) => unwanted.push(agents),
                (false, _) => {}
                (true, Some(heartbeat)) => runs.push((agents, heartbeat)),
                (true, None) if is_aimed_at_runs => unwanted.push(agents),
                (true, None) => {
                    let why = format!(
                        "its --ephemeral run has no heartbeat, and may be alive; once that has \
                         ended, run `nettrace fleet uninstall -n {namespace}`"
                    );
                    removal.kept.push((agents.describe(), why));
                }
            }
        }
    }
    let [living, ended] = ephemeral::listen(cluster, runs).await?;
    let in_use = |run: Installation| (run.describe(), "an --ephemeral run is using it".to_owned());
    removal.kept.extend(living.into_iter().map(in_use));
    unwanted.extend(ended);
    Ok(unwanted)
}

/// What Kubernetes has yet to take away.
async fn remains(cluster: &Cluster, name: &str) -> Result<Option<String>> {
    let pods = cluster.abandoned_agent_pods(name).await?;
    if !pods.is_empty() {
        let nodes = list(pods.iter().map(|pod| &pod.node));
        return Ok(Some(format!("{} on {nodes}", count(pods.len(), "pod"))));
    }
    let found = namespace::find(cluster, name).await?;
    let is_going = |it: Namespace| namespace::is_ours(&it) && namespace::is_being_deleted(&it);
    Ok(found
        .is_some_and(is_going)
        .then(|| format!("namespace {name}")))
}
