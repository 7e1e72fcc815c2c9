//! Network interfaces and their addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::namespace::NetnsId;
use super::netkit::Netkit;
use super::programs::{Program, ProgramOwner};
use crate::text::{InterfaceName, Mac, Redact, StandIns, Term};

#[derive(Clone, Debug, Default, Redact)]
pub struct Link {
    pub index: u32,
    pub name: InterfaceName,
    /// As `ip -d link` shows it; empty for a physical device.
    pub kind: Term,
    pub mtu: u32,
    /// It is switched on, and has a carrier.
    pub up: bool,
    pub is_switched_off: bool,
    /// It neither asks nor answers for addresses.
    pub no_arp: bool,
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
    /// For a pod's macvlan or ipvlan: the link of the node that it hangs off.
    pub parent: Option<u32>,
    /// A bridge port's state, unless that is "forwarding".
    pub port_state: Option<Term>,
    /// The bridge passes nothing between two such ports.
    pub isolated: bool,
    pub hairpin: bool,
    /// A bridge's own switches for bridge netfilter, beside the sysctls.
    pub calls_iptables: bool,
    pub calls_ip6tables: bool,
    pub tunnel: Option<Tunnel>,

    pub mac: Option<Mac>,
    /// The MAC address that it puts on frames for each next hop.
    pub peer_macs: BTreeMap<IpAddr, Mac>,
    /// Those of them that are never looked up again.
    pub permanent_peers: BTreeSet<IpAddr>,
    /// The next hops whose look-up has failed, or is still waiting.
    pub silent_peers: BTreeSet<IpAddr>,
    /// Where a VXLAN device sends the frames for each MAC address. That of all zeroes takes the rest.
    pub remotes: Option<BTreeMap<Mac, IpAddr>>,
    pub programs: Vec<Program>,
    /// On the primary end of a netkit pair.
    pub netkit: Option<Netkit>,
}

#[derive(Clone, Copy, Debug, Redact)]
pub struct Tunnel {
    pub kind: TunnelKind,
    pub port: u16,
    /// Its VNI.
    pub id: u32,
    /// The outer source address that it insists on.
    pub local: Option<IpAddr>,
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
            "vxlan" | "geneve" | "ipip" | "ip6tnl" | "wireguard"
        ) || self.is_gre()
    }

    pub fn is_gre(&self) -> bool {
        matches!(&*self.kind, "gre" | "gretap" | "ip6gre" | "ip6gretap")
    }

    /// An eBPF program on it may send packets where no route leads.
    pub fn has_programs(&self) -> bool {
        !self.programs.is_empty() || self.netkit.is_some()
    }

    pub fn has_a_program_of(&self, owner: ProgramOwner) -> bool {
        let ends = self
            .netkit
            .iter()
            .flat_map(|pair| [&pair.primary, &pair.peer]);
        let in_netkit = ends.flat_map(|end| end.programs.iter().flatten());
        let mut owners =
            (self.programs.iter().map(|one| one.owner)).chain(in_netkit.map(|one| one.owner));
        owners.any(|one| one == Some(owner))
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
