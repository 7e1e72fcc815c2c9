//! Reads network interfaces and their addresses.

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
use tracer_model::node::{Attachment, Link, Tunnel, TunnelKind};
use tracer_model::text::Mac;

use super::netkit::netkit_from;
use super::programs::program_with_id;
use crate::platform::{Connection, abi};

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

pub fn read_links(route: &Connection) -> io::Result<Vec<Link>> {
    let messages = dump::<LinkMessage>(route, abi::RTM_GETLINK, 16)?;
    let mut links: Vec<_> = messages.into_iter().map(from_message).collect();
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
            let is_it = |link: &&mut Link| link.index == message.header.ifindex;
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

fn from_message(message: LinkMessage) -> Link {
    let flags = message.header.flags;
    let mut link = Link {
        index: message.header.index,
        up: flags.contains(LinkFlags::Up | LinkFlags::LowerUp),
        loopback: flags.contains(LinkFlags::Loopback),
        ..Link::default()
    };
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name.into(),
            LinkAttribute::Address(bytes) => link.mac = Some(mac_text(&bytes)),
            LinkAttribute::Mtu(mtu) => link.mtu = mtu,
            LinkAttribute::Controller(master) => link.master = Some(master),
            LinkAttribute::Link(peer) => link.peer = Some(peer),
            LinkAttribute::LinkNetNsId(id) => link.peer_namespace = Some(id),
            LinkAttribute::Promiscuity(users) => link.promiscuous = users > 0,
            LinkAttribute::LinkInfo(infos) => {
                infos.into_iter().for_each(|info| add_info(&mut link, info))
            }
            LinkAttribute::Xdp(parts) => {
                link.programs
                    .extend(parts.iter().find_map(|part| match part {
                        LinkXdp::ProgId(id) => Some(program_with_id(Attachment::Xdp, *id)),
                        _ => None,
                    }))
            }
            _ => {}
        }
    }
    link.mac.take_if(|_| link.tunnel.is_none());
    link
}

fn add_info(link: &mut Link, info: LinkInfo) {
    match info {
        LinkInfo::Kind(kind) => link.kind = kind.to_string().into(),
        LinkInfo::PortData(InfoPortData::BridgePort(settings)) => {
            link.hairpin = settings.contains(&InfoBridgePort::HairpinMode(true));
        }
        LinkInfo::Data(InfoData::Bridge(settings)) => {
            link.calls_iptables = settings.contains(&InfoBridge::NfCallIpTables(true));
            link.calls_ip6tables = settings.contains(&InfoBridge::NfCallIp6Tables(true));
        }
        LinkInfo::Data(InfoData::Netkit(settings)) => {
            link.netkit = netkit_from(&settings);
        }
        LinkInfo::Data(InfoData::Vxlan(settings)) => {
            link.tunnel = settings.iter().find_map(|setting| match *setting {
                InfoVxlan::Port(port) => Some(Tunnel {
                    kind: TunnelKind::Vxlan,
                    port,
                }),
                _ => None,
            });
        }
        LinkInfo::Data(InfoData::Geneve(settings)) => {
            link.tunnel = settings.iter().find_map(|setting| match *setting {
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

fn mac_text(bytes: &[u8]) -> Mac {
    let octets: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    octets.join(":").into()
}

fn neighbour(message: &NeighbourMessage) -> Option<(IpAddr, Mac)> {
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
