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

use std::net::SocketAddr;

pub use interest::{Interest, belongs_to_a_service};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use self::reading::Reading;
use super::ipvs::Ipvs;
use super::ruleset::Ruleset;
use crate::net::{Family, Protocol, display_as_serialized};
use crate::text::{Redact, ServiceName};

pub const API_SERVICE: &str = "default/kubernetes";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Services {
    /// `None` if there are no Service rules at all.
    pub mode: Option<ProxyMode>,
    pub ports: Vec<ServicePort>,
    pub node_ports: Vec<NodePort>,
    /// `None` for every local address.
    pub node_port_addresses: Option<Vec<IpNet>>,
    pub node_ports_on_loopback: bool,
    /// Only nftables mode records these.
    pub service_ranges: Vec<IpNet>,
    /// The sources that kube-proxy does not masquerade.
    pub pod_ranges: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Redact)]
#[serde(rename_all = "kebab-case")]
pub enum ProxyMode {
    Nftables,
    IptablesNft,
    IptablesLegacy,
    Ipvs,
}

display_as_serialized!(ProxyMode);

#[derive(Clone, Debug, PartialEq)]
pub struct ServicePort {
    /// `namespace/name`
    pub name: Option<ServiceName>,
    pub port_name: Option<String>,
    pub protocol: Protocol,
    pub address: SocketAddr,
    /// Not an external or load balancer address, as far as the rules tell.
    pub is_cluster_ip: bool,
    /// Those that clients in the cluster reach.
    pub endpoints: Vec<SocketAddr>,
    /// Beside endpoints, it applies only to clients outside the cluster.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodePort {
    pub name: Option<ServiceName>,
    pub protocol: Protocol,
    pub family: Family,
    pub port: u16,
    pub endpoints: Vec<SocketAddr>,
    /// Beside endpoints, it applies only to clients outside the cluster.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
