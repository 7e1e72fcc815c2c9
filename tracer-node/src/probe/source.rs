use std::sync::{Arc, LazyLock};

use tracer_model::node::ResolvConf;
use tracer_model::text::HostName;

use crate::application::Application;
use crate::host::Netns;

/// Most of a node's pods are only ever spares, so an application is read when it is first needed.
type Unread = LazyLock<Application, Box<dyn FnOnce() -> Application + Send>>;

/// Where probes start.
#[derive(Clone)]
pub struct Source {
    pub name: HostName,
    pub netns: Netns,
    /// The file's text.
    pub resolv_conf: Option<Arc<str>>,
    pub picked: bool,
    application: Arc<Unread>,
}

impl Source {
    pub fn new(
        name: HostName,
        netns: Netns,
        application: impl FnOnce() -> Application + Send + 'static,
    ) -> Self {
        Self {
            name,
            netns,
            resolv_conf: None,
            picked: false,
            application: Arc::new(LazyLock::new(Box::new(application))),
        }
    }

    pub fn application(&self) -> &Application {
        &self.application
    }

    /// The same place, with another program in it.
    pub fn running(&self, application: impl FnOnce() -> Application + Send + 'static) -> Self {
        Self {
            application: Arc::new(LazyLock::new(Box::new(application))),
            ..self.clone()
        }
    }

    /// Its resolv.conf has the cluster's search list.
    pub fn is_in_the_cluster_domain(&self) -> bool {
        let file = self.resolv_conf.as_deref().map(ResolvConf::parse);
        file.is_some_and(|file| file.cluster_domain().is_some())
    }
}
