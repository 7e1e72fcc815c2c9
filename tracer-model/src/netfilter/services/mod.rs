//! The Services that kube-proxy has programmed, read back from its rules.
//!
//! Addresses and endpoints come from what rules match and where they jump, since comments are
//! optional. Only names come from comments and chain names. kube-proxy's entry chains are known
//! by name, so another Service proxy is not seen at all.

mod endpoints;
mod interest;
mod iptables;
mod nftables;
mod reading;
mod shape;

pub use interest::Interest;
pub use interest::belongs_to_a_service;
use std::net::SocketAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use self::reading::Reading;
use super::ipvs::Ipvs;
use super::is_default;
use super::ruleset::Ruleset;
use crate::net::{Family, Protocol, display_as_serialized};

pub const API_SERVICE: &str = "default/kubernetes";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Services {
    /// `None` if there are no Service rules at all.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<ProxyMode>,
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<ServicePort>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_ports: Vec<NodePort>,
    /// `None` for every local address.
    #[serde(skip_serializing_if = "is_default")]
    pub node_port_addresses: Option<Vec<IpNet>>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_ports_on_loopback: bool,
    /// Only nftables mode records these.
    #[serde(skip_serializing_if = "is_default")]
    pub service_ranges: Vec<IpNet>,
    /// The sources that kube-proxy does not masquerade.
    #[serde(skip_serializing_if = "is_default")]
    pub pod_ranges: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProxyMode {
    Nftables,
    IptablesNft,
    IptablesLegacy,
    Ipvs,
}

display_as_serialized!(ProxyMode);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServicePort {
    /// `namespace/name`
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub port_name: Option<String>,
    pub protocol: Protocol,
    pub address: SocketAddr,
    /// Not an external or load balancer address, as far as the rules tell.
    pub is_cluster_ip: bool,
    /// Those that clients in the cluster reach.
    #[serde(default, skip_serializing_if = "is_default")]
    pub endpoints: Vec<SocketAddr>,
    /// Beside endpoints, it applies only to clients outside the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodePort {
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    pub protocol: Protocol,
    pub family: Family,
    pub port: u16,
    #[serde(default, skip_serializing_if = "is_default")]
    pub endpoints: Vec<SocketAddr>,
    /// Beside endpoints, it applies only to clients outside the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    NoEndpoints,
    NoLocalEndpoints,
}

impl Services {
    pub fn of(rules: &Ruleset, ipvs: &Ipvs) -> Services {
        let mut readings: Vec<Reading> = Vec::new();
        for table in rules.tables.iter().filter(|table| !table.dormant) {
            readings.extend(nftables::read(table).or_else(|| iptables::read(table, &rules.tables)));
        }
        // Beside kube-proxy in another mode, IPVS belongs to something else, such as kube-vip.
        if !ipvs.services.is_empty()
            && (readings.is_empty()
                || readings
                    .iter()
                    .any(|reading| reading.mode == ProxyMode::Ipvs))
        {
            readings.extend([Family::Ip, Family::Ip6].map(|family| Reading::of_ipvs(family, ipvs)));
        }
        reading::merge(readings)
    }
}
