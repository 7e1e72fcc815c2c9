//! Finds the Service that a target names.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::ListParams;
use tracer_model::text::{ServiceName, list, nearest};

use super::cluster::Cluster;

impl Cluster {
    pub(super) async fn service(&self, name: &str) -> Result<Option<Service>> {
        let (namespace, name) = name.split_once('/').context("give namespace/name")?;
        self.get(&self.within(namespace), name).await
    }

    /// `bare` is the NAME of `svc/NAME`, and `namespace` that of the pod that was named.
    pub(super) async fn service_named(
        &self,
        typed: &str,
        bare: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<Service> {
        let usual = bare.map(|name| {
            format!(
                "{}/{name}",
                namespace.unwrap_or(self.client().default_namespace())
            )
        });
        for name in [typed].into_iter().chain(usual.as_deref()) {
            if let Some(service) = self.service(name).await? {
                return Ok(service);
            }
        }
        let name_of = |service: Service| {
            ServiceName::from(format!(
                "{}/{}",
                service.namespace().unwrap_or_default(),
                service.name_any()
            ))
        };
        // Whoever may not list them all is only left without a suggestion.
        let all = self
            .list(&self.all(), ListParams::default(), name_of)
            .await
            .unwrap_or_default();
        let wanted = usual.as_deref().unwrap_or(typed);
        let namesakes = Vec::from_iter(
            all.iter()
                .filter(|one| one.split('/').nth(1) == wanted.split('/').nth(1)),
        );
        let is_open = bare.is_some() && namespace.is_none();
        match (
            &namesakes[..],
            nearest(wanted, &all, |name| name.to_string()),
        ) {
            ([only], _) if is_open => self
                .service(only)
                .await?
                .with_context(|| format!("there is no Service {only}")),
            ([_, _, ..], _) if is_open => {
                bail!("{typed} could be {}; give namespace/name", list(&namesakes))
            }
            (&[nearest, ..], _) | ([], Some(nearest)) => {
                bail!("there is no Service {wanted}; the nearest is {nearest}")
            }
            ([], None) => bail!("there is no Service {wanted}"),
        }
    }
}
