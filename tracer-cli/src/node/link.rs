//! Network interfaces and their addresses.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_core::Parseable;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoBridge, InfoBridgePort, InfoData, InfoGeneve, InfoPortData, InfoVxlan, LinkAttribute,
    LinkFlags, LinkInfo, LinkMessage, LinkXdp,
};
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage};
use serde::{Deserialize, Serialize};

use super::netkit::Netkit;
use super::netns::NetnsId;
use super::programs::{Attachment, Program};
use crate::netlink::Connection;
use crate::platform::abi;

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

/// Lists one rtnetlink table. `header_len` is the size of its request's fixed part.
pub fn dump<T: Parseable<[u8]>>(
    route: &Connection,
    kind: u16,
    header_len: usize,
) -> io::Result<Vec<T>> {
    let messages = route.dump(kind, &vec![0; header_len])?;
    let parsed = messages.iter().map(|message| T::parse(&message.payload));
    Ok(parsed
        .filter_map(|one| {
            one.inspect_err(|error| log::debug!("rtnetlink: {error}"))
                .ok()
        })
        .collect())
}

impl Link {
    pub fn all(route: &Connection) -> io::Result<Vec<Self>> {
        let messages = dump::<LinkMessage>(route, abi::RTM_GETLINK, 16)?;
        let mut links: Vec<_> = messages.into_iter().map(Self::from_message).collect();
        for message in dump::<AddressMessage>(route, abi::RTM_GETADDR, 8)? {
            if let Some(link) = links
                .iter_mut()
                .find(|link| link.index == message.header.index)
            {
                link.addresses.extend(own_address(&message));
            }
        }
        if links.iter().any(|link| link.tunnel.is_some()) {
            for message in dump::<NeighbourMessage>(route, abi::RTM_GETNEIGH, 12)? {
                let is_it = |link: &&mut Self| link.index == message.header.ifindex;
                if let Some(link) = links
                    .iter_mut()
                    .filter(|link| link.tunnel.is_some())
                    .find(is_it)
                {
                    link.peer_macs.extend(neighbour(&message));
                }
            }
        }
        Ok(links)
    }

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

    fn from_message(message: LinkMessage) -> Self {
        let flags = message.header.flags;
        let mut link = Self {
            index: message.header.index,
            up: flags.contains(LinkFlags::Up | LinkFlags::LowerUp),
            loopback: flags.contains(LinkFlags::Loopback),
            ..Self::default()
        };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Address(bytes) => link.mac = Some(mac_text(&bytes)),
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::Controller(master) => link.master = Some(master),
                LinkAttribute::Link(peer) => link.peer = Some(peer),
                LinkAttribute::LinkNetNsId(id) => link.peer_namespace = Some(id),
                LinkAttribute::Promiscuity(users) => link.promiscuous = users > 0,
                LinkAttribute::LinkInfo(infos) => {
                    infos.into_iter().for_each(|info| link.add_info(info))
                }
                LinkAttribute::Xdp(parts) => {
                    link.programs
                        .extend(parts.iter().find_map(|part| match part {
                            LinkXdp::ProgId(id) => Some(Program::with_id(Attachment::Xdp, *id)),
                            _ => None,
                        }))
                }
                _ => {}
            }
        }
        link.mac.take_if(|_| link.tunnel.is_none());
        link
    }

    fn add_info(&mut self, info: LinkInfo) {
        match info {
            LinkInfo::Kind(kind) => self.kind = kind.to_string(),
            LinkInfo::PortData(InfoPortData::BridgePort(settings)) => {
                self.hairpin = settings.contains(&InfoBridgePort::HairpinMode(true));
            }
            LinkInfo::Data(InfoData::Bridge(settings)) => {
                self.calls_iptables = settings.contains(&InfoBridge::NfCallIpTables(true));
                self.calls_ip6tables = settings.contains(&InfoBridge::NfCallIp6Tables(true));
            }
            LinkInfo::Data(InfoData::Netkit(settings)) => {
                self.netkit = Netkit::from_settings(&settings);
            }
            LinkInfo::Data(InfoData::Vxlan(settings)) => {
                self.tunnel = settings.iter().find_map(|setting| match *setting {
                    InfoVxlan::Port(port) => Some(Tunnel {
                        kind: TunnelKind::Vxlan,
                        port,
                    }),
                    _ => None,
                });
            }
            LinkInfo::Data(InfoData::Geneve(settings)) => {
                self.tunnel = settings.iter().find_map(|setting| match *setting {
                    InfoGeneve::Port(port) => Some(Tunnel {
                        kind: TunnelKind::Geneve,
                        port,
                    }),
                    _ => None,
                });
            }
            _ => {}
        }
    }
}

fn mac_text(bytes: &[u8]) -> String {
    let octets: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    octets.join(":")
}

fn neighbour(message: &NeighbourMessage) -> Option<(IpAddr, String)> {
    let (mut address, mut mac) = (None, None);
    for attribute in &message.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(v4)) => {
                address = Some((*v4).into())
            }
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(v6)) => {
                address = Some((*v6).into())
            }
            NeighbourAttribute::LinkLayerAddress(bytes) => mac = Some(mac_text(bytes)),
            _ => {}
        }
    }
    address.zip(mac)
}

/// On a point-to-point link `Address` is the far end, and `Local` ours.
fn own_address(message: &AddressMessage) -> Option<IpNet> {
    let addresses = message
        .attributes
        .iter()
        .filter_map(|attribute| match *attribute {
            AddressAttribute::Local(address) => Some((0, address)),
            AddressAttribute::Address(address) => Some((1, address)),
            _ => None,
        });
    IpNet::new(addresses.min()?.1, message.header.prefix_len).ok()
}
