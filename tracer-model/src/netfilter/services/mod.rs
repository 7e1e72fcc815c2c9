//! The Services that kube-proxy has programmed, read back from its rules.
//!
//! Addresses and endpoints come from what rules match and where they jump, since comments are
//! optional. Only names come from comments and chain names. kube-proxy's entry chains are known
//! by name, so another proxy's rules are not seen at all. An eBPF datapath's reader gives its ports
//! ready-made.

mod digest;
mod endpoints;
mod interest;
mod iptables;
mod nftables;
mod reading;
mod shape;

use std::collections::BTreeMap;
use std::net::SocketAddr;

pub use digest::Digest;
pub use interest::{Interest, belongs_to_a_service};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use self::reading::Reading;
use super::ipvs::Ipvs;
use super::ruleset::Ruleset;
use crate::net::{Family, Protocol, display_as_serialized};

use crate::text::{Label, Redact, ServiceName, Term};

pub const API_SERVICE: &str = "default/kubernetes";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Services {
    /// `None` if there are no Service rules at all.
    pub mode: Option<ProxyMode>,
    /// The eBPF datapath whose ports are among these.
    pub datapath: Option<Term>,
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

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct ServicePort {
    /// `namespace/name`
    pub name: Option<ServiceName>,
    pub port_name: Option<Label>,
    pub protocol: Protocol,
    /// The proxy serves any protocol on this port, and nothing says that the Service has this one.
    pub is_implied: bool,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Redact)]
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

    /// A datapath translates a packet before any rule sees it, so its ports replace kube-proxy's.
    pub fn behind(mut self, datapath: &Term, own: &[ServicePort]) -> Self {
        self.datapath = Some(datapath.clone());
        let key = |port: &ServicePort| (port.protocol, port.address);
        let mut of_rules: BTreeMap<_, _> = self
            .ports
            .drain(..)
            .map(|port| (key(&port), port))
            .collect();
        let mut node_ports = Vec::new();
        for mut port in own.iter().cloned() {
            if let Some(twin) = of_rules.remove(&key(&port)) {
                (port.name, port.port_name) = (port.name.or(twin.name), twin.port_name);
                port.is_implied = false;
            }
            match port.address.ip().is_unspecified() {
                true => node_ports.push(NodePort {
                    name: port.name,
                    protocol: port.protocol,
                    family: Family::of(port.address.ip()),
                    port: port.address.port(),
                    endpoints: port.endpoints,
                    refusal: port.refusal,
                }),
                false => self.ports.push(port),
            }
        }
        self.ports.extend(of_rules.into_values());
        self.node_ports.splice(..0, node_ports);
        self
    }

    /// Some proxy's Services were read, so an address that is not among them is not served.
    pub fn are_known(&self) -> bool {
        self.mode.is_some() || self.datapath.is_some()
    }

    /// Who serves the pods' requests.
    pub fn proxy(&self) -> Term {
        self.datapath.clone().unwrap_or("kube-proxy".into())
    }
}

#[cfg(test)]
#[test]
fn a_datapaths_ports_replace_those_of_the_rules_and_keep_their_names() {
    let port = |address: &str, name: Option<&str>, endpoint: &str| ServicePort {
        name: name.map(Into::into),
        port_name: None,
        protocol: Protocol::Tcp,
        is_implied: false,
        address: address.parse().unwrap(),
        is_cluster_ip: true,
        endpoints: vec![endpoint.parse().unwrap()],
        refusal: None,
    };
    let only_in_rules = port("10.96.0.2:80", Some("shop/other"), "10.0.0.3:80");
    let of_rules = Services {
        ports: vec![
            port("10.96.0.1:80", Some("shop/web"), "10.0.0.1:80"),
            only_in_rules.clone(),
        ],
        ..Services::default()
    };
    let own = [
        port("10.96.0.1:80", None, "10.0.0.2:80"),
        port("0.0.0.0:30080", None, "10.0.0.2:80"),
    ];
    let merged = of_rules.behind(&"Cilium".into(), &own);
    assert_eq!(
        merged.ports,
        [
            port("10.96.0.1:80", Some("shop/web"), "10.0.0.2:80"),
            only_in_rules
        ]
    );
    assert_eq!(merged.node_ports[0].port, 30080);
}
