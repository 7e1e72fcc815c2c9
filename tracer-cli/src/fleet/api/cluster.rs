//! The connection to the API server. Requests go one at a time, each within the deadline.

use std::error::Error;
use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{ListParams, ObjectList};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;

use super::proxy::{HiddenVariables, Proxy};

const PAGE: u32 = 500;

pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

pub struct Cluster {
    client: Client,
    server: String,
    proxy: Option<Proxy>,
    pub deadline: Duration,
}

pub trait Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug> Object for K {}

impl Access {
    async fn config(&self) -> Result<(Config, Option<Proxy>)> {
        let error = match self.read_kubeconfig().await {
            Ok(mut config) => {
                let (server, own) = (&config.cluster_url, config.proxy_url.as_ref());
                let proxy = Proxy::choose(server, own, |name| std::env::var(name).ok())?;
                config.proxy_url = proxy.as_ref().map(Proxy::uri).transpose()?;
                return Ok((config, proxy));
            }
            Err(error) => error,
        };
        // A mistake in naming one cluster must never lead to another.
        let is_named = self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some();
        if let Some(Ok(in_a_pod)) = (!is_named).then(Config::incluster) {
            return Ok((in_a_pod, None));
        }
        match error {
            KubeconfigError::FindPath
            | KubeconfigError::ReadConfig(..)
            | KubeconfigError::CurrentContextNotSet
            | KubeconfigError::LoadContext(_) => {
                bail!("{error}; name a cluster with --kubeconfig, KUBECONFIG or --context")
            }
            _ => bail!("cannot use the kubeconfig: {error}"),
        }
    }

    async fn read_kubeconfig(&self) -> Result<Config, KubeconfigError> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path)?,
            None => Kubeconfig::read()?,
        };
        // SAFETY: a fleet command connects before all else, on a runtime that has no threads of its
        // own, and reading a kubeconfig starts none.
        let _hidden = unsafe { HiddenVariables::hide() };
        Config::from_custom_kubeconfig(file, &options).await
    }
}

impl Cluster {
    pub async fn connect(access: &Access, deadline: Duration) -> Result<Self> {
        let (mut config, proxy) = access.config().await?;
        // Retrying would turn the reason why exec fails into a time-out.
        config.default_retry = false;
        Ok(Self {
            server: config.cluster_url.to_string(),
            client: Client::try_from(config)
                .map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?,
            proxy,
            deadline,
        })
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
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
                    match &self.proxy {
                        Some(_) => reason_behind_a_proxy(&error),
                        None => reason(&error),
                    }
                }
                Ok(Err(error)) => bail!("{}", reason(&error)),
                Err(_) => format!("no answer in {}", humantime::format_duration(self.deadline)),
            };
            let way = self.proxy.as_ref().map(|it| format!(" through {it}"));
            bail!(
                "the API server at {} cannot be reached{} ({why}); on a node, `nettrace dns` and \
                 `nettrace service` work without it",
                self.server,
                way.unwrap_or_default()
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
        keep: impl FnMut(K) -> T,
    ) -> Result<Vec<T>> {
        let purpose = format!("list {}", K::plural(&()));
        let page = async |filter: &ListParams| api.list(filter).await;
        self.pages(&purpose, filter, page, keep).await
    }

    pub(super) async fn pages<K: Clone, T>(
        &self,
        purpose: &str,
        filter: ListParams,
        page: impl AsyncFn(&ListParams) -> kube::Result<ObjectList<K>>,
        mut keep: impl FnMut(K) -> T,
    ) -> Result<Vec<T>> {
        let (mut filter, mut kept) = (filter.limit(PAGE), Vec::new());
        loop {
            let page = self.call(purpose, page(&filter)).await?;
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
    causes(error).last().unwrap_or(error).to_string()
}

/// hyper's error type for tunnels is private, so its words have to do.
fn reason_behind_a_proxy(error: &kube::Error) -> String {
    let says = |words| causes(error).any(|cause| cause.to_string().contains(words));
    if says("failed to create underlying connection") {
        format!("the proxy itself cannot be reached: {}", reason(error))
    } else if says("tunnel error: unsuccessful") {
        "the proxy would not or could not connect to it".to_owned()
    } else {
        reason(error)
    }
}

fn causes(error: &kube::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &dyn Error), |error| (*error).source())
}
