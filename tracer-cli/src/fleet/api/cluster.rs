//! The connection to the API server. Requests go one at a time, each within the deadline.

use std::error::Error;
use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::NamespaceResourceScope;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;

const PAGE: u32 = 500;

pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

pub struct Cluster {
    client: Client,
    server: String,
    pub deadline: Duration,
}

pub trait Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug> Object for K {}

impl Access {
    async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let read = match &self.kubeconfig {
            Some(path) => match Kubeconfig::read_from(path) {
                Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
                Err(error) => Err(error),
            },
            None => Config::from_kubeconfig(&options).await,
        };
        // A mistake in naming one cluster must never lead to another.
        let is_named = self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some();
        read.or_else(|error| {
            let in_a_pod = (!is_named).then(Config::incluster).and_then(Result::ok);
            in_a_pod.ok_or_else(|| {
                anyhow!("{error}; name a cluster with --kubeconfig, KUBECONFIG or --context")
            })
        })
    }
}

impl Cluster {
    pub async fn connect(access: &Access, deadline: Duration) -> Result<Self> {
        let mut config = access.config().await?;
        // Retrying would turn the reason why exec fails into a time-out.
        config.default_retry = false;
        Ok(Self {
            server: config.cluster_url.to_string(),
            client: Client::try_from(config)
                .map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?,
            deadline,
        })
    }

    pub fn all<K: Object>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn within<K: Object<Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// `purpose` completes "cannot …".
    pub async fn call<T>(
        &self,
        purpose: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let outcome = async {
            let why = match tokio::time::timeout(self.deadline, request).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error @ (kube::Error::Service(_) | kube::Error::HyperError(_)))) => {
                    reason(&error)
                }
                Ok(Err(error)) => bail!("{}", reason(&error)),
                Err(_) => format!("no answer in {}", humantime::format_duration(self.deadline)),
            };
            bail!(
                "the API server at {} cannot be reached ({why}); on a node, `nettrace dns` and \
                 `nettrace service` work without it",
                self.server
            )
        };
        outcome.await.with_context(|| format!("cannot {purpose}"))
    }

    pub async fn get<K: Object>(&self, api: &Api<K>, name: &str) -> Result<Option<K>> {
        let purpose = format!("read {} {name}", K::kind(&()));
        self.call(&purpose, api.get_opt(name)).await
    }

    /// Reads page by page, and holds on to only what `keep` makes of each object.
    pub async fn list<K: Object, T>(
        &self,
        api: &Api<K>,
        filter: ListParams,
        mut keep: impl FnMut(K) -> T,
    ) -> Result<Vec<T>> {
        let purpose = format!("list {}", K::plural(&()));
        let (mut filter, mut kept) = (filter.limit(PAGE), Vec::new());
        loop {
            let page = self.call(&purpose, api.list(&filter)).await?;
            kept.extend(page.items.into_iter().map(&mut keep));
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => filter = filter.continue_token(&token),
                None => return Ok(kept),
            }
        }
    }
}

/// The server's own words, or the innermost cause.
pub(super) fn reason(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.trim().to_owned();
    }
    let causes = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
    causes.last().unwrap_or(error).to_string()
}
