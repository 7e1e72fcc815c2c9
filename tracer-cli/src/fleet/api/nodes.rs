//! The cluster's nodes.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::ListParams;
use tracer_model::text::{HostName, Quote};

use super::cluster::Cluster;

#[derive(Default)]
pub struct ClusterNode {
    pub name: HostName,
    pub is_linux: bool,
    pub addresses: Vec<IpAddr>,
    /// Those of them that other nodes dial.
    pub internal_addresses: Vec<IpAddr>,
    pub pod_ranges: Vec<IpNet>,
    pub zone: Option<String>,
    /// Load balancers send it nothing, so its NodePorts may be closed on purpose.
    pub is_kept_from_balancers: bool,
    /// Why the API has lost touch with its kubelet, if it has.
    pub down: Option<Quote>,
}

impl ClusterNode {
    fn new(node: Node) -> Self {
        let system = node.labels().get("kubernetes.io/os");
        let (name, is_linux) = (node.name_any(), system.is_none_or(|name| name == "linux"));
        let zone = node.labels().get("topology.kubernetes.io/zone").cloned();
        let is_kept_from_balancers = node
            .labels()
            .contains_key("node.kubernetes.io/exclude-from-external-load-balancers");
        let (spec, status) = (
            node.spec.unwrap_or_default(),
            node.status.unwrap_or_default(),
        );
        // A node that says it is not ready, as with no CNI, is alive and is worth asking.
        let mut conditions = status.conditions.into_iter().flatten();
        let silent = conditions.find(|one| one.type_ == "Ready" && one.status == "Unknown");
        let addresses = status.addresses.iter().flatten();
        let internal = addresses.clone().filter(|one| one.type_ == "InternalIP");
        let ranges = spec.pod_cidrs.into_iter().flatten();
        Self {
            name: name.into(),
            is_linux,
            addresses: addresses.flat_map(|one| one.address.parse()).collect(),
            internal_addresses: internal.flat_map(|one| one.address.parse()).collect(),
            zone,
            is_kept_from_balancers,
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
}
