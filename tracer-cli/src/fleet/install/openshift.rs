//! Gives agents the grant that OpenShift wants, and takes it away once they have gone.

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::api::{DeleteParams, ListParams, ObjectMeta};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::uninstall::Removal;
use super::{Installation, as_us};
use crate::fleet::api::Cluster;
use crate::fleet::manifest::{AgentSet, Choices, DEFAULT_ACCOUNT, Grant, Release};
use crate::fleet::progress::say;

trait Part:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + std::fmt::Debug
    + Serialize
    + DeserializeOwned
{
}
impl Part for ServiceAccount {}
impl Part for RoleBinding {}

impl Installation {
    /// Agents that have pods, or an account that the user chose, were granted some other way.
    pub(super) async fn needs_grant(
        &self,
        cluster: &Cluster,
        choices: &Choices,
        agents: &AgentSet,
    ) -> Result<bool> {
        Ok(choices.openshift
            || ([DEFAULT_ACCOUNT, &self.name].contains(&agents.account())
                && cluster.is_openshift().await?
                && !self.has_pods(cluster).await?))
    }

    pub(super) async fn grant_if_needed(
        &self,
        cluster: &Cluster,
        choices: &Choices,
        agents: &mut AgentSet,
    ) -> Result<()> {
        if !self.needs_grant(cluster, choices, agents).await? {
            return Ok(());
        }
        let Grant { account, binding } = Grant::to(self)?;
        let granted = async {
            // First, so that somebody else's account of the same name is never given the SCC.
            self.provide(cluster, account).await?;
            self.provide(cluster, binding).await
        };
        let granted = granted.await;
        match granted.context("cannot grant the agents OpenShift's privileged SCC") {
            Ok(()) => {
                let Self { namespace, name } = self;
                say(&format!(
                    "ServiceAccount {namespace}/{name} may use OpenShift's privileged SCC"
                ));
                agents.run_as(name);
            }
            Err(error) if choices.openshift => return Err(error),
            Err(error) => say(&format!(
                "{error:#}; going on, in case an administrator has granted it"
            )),
        }
        Ok(())
    }

    async fn provide<K: Part>(&self, cluster: &Cluster, part: K) -> Result<()> {
        let there = parts::<K>(cluster, &self.namespace).await?;
        if there.iter().any(|it| it.name.as_ref() == Some(&self.name)) {
            return Ok(());
        }
        let (api, as_us) = (cluster.within(&self.namespace), as_us());
        let purpose = format!("create {} {}", K::kind(&()), part.name_any());
        let create = api.create(&as_us, &part);
        cluster.call(&purpose, create).await.map(drop)
    }
}

/// Removes the grants whose DaemonSet has gone: all in the namespace, or `only` the one named.
pub(super) async fn revoke(
    cluster: &Cluster,
    namespace: &str,
    only: Option<&str>,
    removal: &mut Removal,
) -> Result<()> {
    let revoked = async {
        remove::<RoleBinding>(cluster, namespace, only, removal).await?;
        remove::<ServiceAccount>(cluster, namespace, only, removal).await
    };
    // Elsewhere nobody needs the right to look, and a grant grants nothing.
    if let Err(error) = revoked.await
        && cluster.is_openshift().await?
    {
        let what = format!("any grant of OpenShift's SCC in namespace {namespace}");
        removal.kept.push((what, format!("{error:#}")));
    }
    Ok(())
}

async fn remove<K: Part>(
    cluster: &Cluster,
    namespace: &str,
    only: Option<&str>,
    removal: &mut Removal,
) -> Result<()> {
    let (api, sets) = (cluster.within::<K>(namespace), cluster.within(namespace));
    for part in parts::<K>(cluster, namespace).await? {
        let name = part.name.as_deref().unwrap_or_default();
        let is_meant = only.is_none_or(|only| only == name) && Release::of(&part).is_none();
        if is_meant && cluster.get::<AgentSet>(&sets, name).await?.is_none() {
            let what = format!("{} {namespace}/{name}", K::kind(&()));
            let (purpose, now) = (format!("delete {what}"), DeleteParams::background());
            let deleted = cluster.call(&purpose, api.delete_opt(name, &now)).await?;
            removal.removed.extend(deleted.map(|_| what));
        }
    }
    Ok(())
}

async fn parts<K: Part>(cluster: &Cluster, namespace: &str) -> Result<Vec<ObjectMeta>> {
    let (api, ours) = (
        cluster.within::<K>(namespace),
        ListParams::default().labels(Grant::LABELS),
    );
    cluster.list(&api, ours, |part| part.meta().clone()).await
}
