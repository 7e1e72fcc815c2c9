//! The cluster's nodes, and which of them a pod runs on.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use tracer_model::text::{HostName, Quote};

use super::cluster::Cluster;

pub struct ClusterNode {
    pub name: HostName,
    pub is_linux: bool,
    pub addresses: Vec<IpAddr>,
    pub pod_ranges: Vec<IpNet>,
    /// Why the API has lost touch with its kubelet, if it has.
    pub down: Option<Quote>,
}

impl ClusterNode {
    fn new(node: Node) -> Self {
        let system = node.labels().get("kubernetes.io/os");
        let (name, is_linux) = (node.name_any(), system.is_none_or(|name| name == "linux"));
        let (spec, status) = (
            node.spec.unwrap_or_default(),
            node.status.unwrap_or_default(),
        );
        // A node that says it is not ready, as with no CNI, is alive and is worth asking.
        let mut conditions = status.conditions.into_iter().flatten();
        let silent = conditions.find(|one| one.type_ == "Ready" && one.status == "Unknown");
        let addresses = status.addresses.into_iter().flatten();
        let ranges = spec.pod_cidrs.into_iter().flatten();
        Self {
            name: name.into(),
            is_linux,
            addresses: addresses.flat_map(|one| one.address.parse()).collect(),
            pod_ranges: ranges.flat_map(|range| range.parse()).collect(),
            down: silent.map(|one| {
                one.message
                    .unwrap_or("its state is unknown".to_owned())
                    .into()
            }),
        }
    }
}

impl Cluster {
    /// Sorted by name.
    pub async fn nodes(&self) -> Result<Vec<ClusterNode>> {
        let all = self.all::<Node>();
        self.list(&all, ListParams::default(), ClusterNode::new)
            .await
    }

    /// `pod` is `namespace/name`.
    pub async fn node_of_pod(&self, pod: &str) -> Result<HostName> {
        let (namespace, name) = pod.split_once('/').context("give NAMESPACE/NAME")?;
        let Some(found) = self.get(&self.within::<Pod>(namespace), name).await? else {
            bail!("there is no pod {pod}");
        };
        let node = found.spec.and_then(|spec| spec.node_name).map(Into::into);
        node.with_context(|| format!("{pod} is not on a node yet, so nothing can be sent from it"))
    }
}
