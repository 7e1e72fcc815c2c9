//! Network interfaces and their addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::namespace::NetnsId;
use super::netkit::Netkit;
use super::programs::Program;
use crate::text::{InterfaceName, Mac, Redact, StandIns, Term};

#[derive(Clone, Debug, Default, Redact)]
pub struct Link {
    pub index: u32,
    pub name: InterfaceName,
    /// As `ip -d link` shows it; empty for a physical device.
    pub kind: Term,
    pub mtu: u32,
    pub up: bool,
    pub loopback: bool,
    pub promiscuous: bool,
    #[redact(each_address)]
    pub addresses: Vec<IpNet>,
    /// The bridge or bond that it is a port of.
    pub master: Option<u32>,
    /// The pod at a veth's other end.
    pub pod: Option<NetnsId>,
    /// The other end's index, in its own namespace.
    pub peer: Option<u32>,
    /// The number by which this namespace knows the peer's.
    pub peer_namespace: Option<i32>,
    pub hairpin: bool,
    /// A bridge's own switches for bridge netfilter, beside the sysctls.
    pub calls_iptables: bool,
    pub calls_ip6tables: bool,
    pub tunnel: Option<Tunnel>,
    /// Kept for tunnels only, whose peers must be told of it.
    pub mac: Option<Mac>,
    /// The MAC address that a tunnel puts on frames for each next hop.
    pub peer_macs: BTreeMap<IpAddr, Mac>,
    pub programs: Vec<Program>,
    /// On the primary end of a netkit pair.
    pub netkit: Option<Netkit>,
}

#[derive(Clone, Copy, Debug, Redact)]
pub struct Tunnel {
    pub kind: TunnelKind,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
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

/// These are addresses, even one that is also the first of its subnet.
fn each_address(addresses: &[IpNet], with: &mut dyn StandIns) -> Vec<IpNet> {
    let redacted = |own: &IpNet| IpNet::new(with.address(own.addr()), own.prefix_len());
    addresses.iter().flat_map(redacted).collect()
}
