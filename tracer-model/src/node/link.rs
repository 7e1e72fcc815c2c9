//! Network interfaces and their addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::namespace::NetnsId;
use super::netkit::Netkit;
use super::programs::Program;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// As `ip -d link` shows it; empty for a physical device.
    pub kind: String,
    pub mtu: u32,
    pub up: bool,
    pub loopback: bool,
    pub promiscuous: bool,
    pub addresses: Vec<IpNet>,
    /// The bridge or bond that it is a port of.
    pub master: Option<u32>,
    /// The pod at a veth's other end.
    pub pod: Option<NetnsId>,
    /// The other end's index, in its own namespace.
    pub peer: Option<u32>,
    /// The number by which this namespace knows the peer's.
    #[serde(skip)]
    pub peer_namespace: Option<i32>,
    pub hairpin: bool,
    /// A bridge's own switches for bridge netfilter, beside the sysctls.
    pub calls_iptables: bool,
    pub calls_ip6tables: bool,
    pub tunnel: Option<Tunnel>,
    /// Kept for tunnels only, whose peers must be told of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
    /// The MAC address that a tunnel puts on frames for each next hop.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub peer_macs: BTreeMap<IpAddr, String>,
    pub programs: Vec<Program>,
    /// On the primary end of a netkit pair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub netkit: Option<Netkit>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tunnel {
    pub kind: TunnelKind,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TunnelKind {
    Vxlan,
    Geneve,
}

impl Link {
    pub fn is_bridge(&self) -> bool {
        self.kind == "bridge"
    }

    pub fn is_tunnel(&self) -> bool {
        matches!(
            &*self.kind,
            "vxlan" | "geneve" | "ipip" | "ip6tnl" | "gre" | "wireguard"
        )
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.addr() == address)
    }

    pub fn subnet_of(&self, address: IpAddr) -> Option<IpNet> {
        self.addresses
            .iter()
            .find(|own| own.contains(&address))
            .map(IpNet::trunc)
    }
}
