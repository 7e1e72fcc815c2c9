//! Service rules in the shapes that kube-proxy 1.34 gives them, and the network plugin's masquerade.

mod iptables;
mod ipvs;
mod nftables;

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use ipnet::IpNet;

use crate::host::Host;
use crate::plan::{Family, Plan, hash};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Nftables,
    IptablesNft,
    IptablesLegacy,
    Ipvs,
}

impl Mode {
    /// Also the report's name for the firewall backend.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nftables => "nftables",
            Self::IptablesNft => "iptables-nft",
            Self::IptablesLegacy => "iptables-legacy",
            Self::Ipvs => "ipvs",
        }
    }

    /// The iptables program that a node in this mode has.
    pub fn iptables(self, family: Family) -> String {
        let backend = if self == Self::IptablesLegacy {
            "legacy"
        } else {
            "nft"
        };
        format!("{}tables-{backend}", family.keyword())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Tcp { "tcp" } else { "udp" })
    }
}

/// One port of a Service, in one IP family.
#[derive(Clone, Debug)]
pub struct Service {
    /// `namespace/name`.
    pub name: &'static str,
    pub port_name: &'static str,
    pub protocol: Protocol,
    pub address: SocketAddr,
    pub endpoints: Vec<SocketAddr>,
    pub node_port: Option<u16>,
    pub external_ip: Option<IpAddr>,
    pub internal_policy_local: bool,
    pub external_policy_local: bool,
}

impl Service {
    pub fn new(
        (name, port_name): (&'static str, &'static str),
        protocol: Protocol,
        address: SocketAddr,
        endpoint: SocketAddr,
    ) -> Self {
        Self {
            name,
            port_name,
            protocol,
            address,
            endpoints: vec![endpoint],
            node_port: None,
            external_ip: None,
            internal_policy_local: false,
            external_policy_local: false,
        }
    }

    fn label(&self) -> String {
        format!("{}:{}", self.name, self.port_name)
    }

    fn is_external(&self) -> bool {
        self.node_port.is_some() || self.external_ip.is_some()
    }

    /// The part of a chain's name that kube-proxy derives from a hash.
    fn digest(&self, endpoint: Option<SocketAddr>, length: usize) -> String {
        const BASE32: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
        let mut random = fastrand::Rng::with_seed(hash((self.label(), self.protocol, endpoint)));
        (0..length)
            .map(|_| char::from(BASE32[random.usize(..32)]))
            .collect()
    }
}

#[derive(Clone, Debug)]
pub struct Proxy {
    pub mode: Mode,
    /// With none, kube-proxy has written nothing at all.
    pub services: Vec<Service>,
    pub masquerade: bool,
    /// `--nodeport-addresses=primary`, which nftables mode always has here.
    pub node_ports_on_primary_only: bool,
}

impl Proxy {
    /// Replaces the rules on node `number`. In iptables that is the whole filter and nat tables.
    pub fn sync(&self, plan: &Plan, node: &Host, number: u8) -> Result<()> {
        node.addresses.iter().try_for_each(|&node_ip| {
            let family = Family::of(node_ip);
            let in_family = |service: &&Service| Family::of(service.address.ip()) == family;
            let view = View {
                proxy: self,
                family,
                node_ip,
                services: self.services.iter().filter(in_family).collect(),
                cluster_range: plan.cluster_range(family),
                service_range: plan.service_range(family),
                local_range: plan.pod_range(family, number),
            };
            match self.mode {
                Mode::Nftables => node.nft(&nftables::script(&view)),
                Mode::IptablesNft | Mode::IptablesLegacy => {
                    iptables::rules(&view).restore(&view, node)
                }
                Mode::Ipvs => ipvs::sync(&view, node),
            }
        })
    }
}

/// The cluster as one node sees it, in one IP family.
struct View<'a> {
    proxy: &'a Proxy,
    family: Family,
    node_ip: IpAddr,
    services: Vec<&'a Service>,
    cluster_range: IpNet,
    service_range: IpNet,
    local_range: IpNet,
}

impl View<'_> {
    /// The endpoints that a traffic policy allows.
    fn endpoints(&self, service: &Service, local_only: bool) -> Vec<SocketAddr> {
        let allowed =
            |endpoint: &SocketAddr| !local_only || self.local_range.contains(&endpoint.ip());
        service.endpoints.iter().copied().filter(allowed).collect()
    }
}
