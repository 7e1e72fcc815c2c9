//! Reads network interfaces and their addresses.

use std::collections::BTreeMap;
use std::io;

use bytes::BufMut;
use ipnet::IpNet;
use netlink_packet_core::Parseable;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    BridgePortState, InfoBridge, InfoBridgePort, InfoData, InfoGeneve, InfoPortData, InfoVxlan,
    LinkAttribute, LinkFlags, LinkInfo, LinkMessage, LinkXdp,
};

use tracer_model::node::{Attachment, Link, Tunnel, TunnelKind};
use tracer_model::text::Mac;

use super::netkit::netkit_from;
use super::programs::program_with_id;
use crate::platform::{Connection, abi, attributes};

const LINK_HEADER_LEN: usize = 16;
/// Those that [`from_message`] looks at.
const LINK_ATTRIBUTES: [u16; 9] = [
    abi::IFLA_ADDRESS,
    abi::IFLA_IFNAME,
    abi::IFLA_MTU,
    abi::IFLA_LINK,
    abi::IFLA_MASTER,
    abi::IFLA_LINKINFO,
    abi::IFLA_PROMISCUITY,
    abi::IFLA_LINK_NETNSID,
    abi::IFLA_XDP,
];

/// Lists one rtnetlink table. `header_len` is the size of its request's fixed part.
pub fn dump<T: Parseable<[u8]>>(
    route: &Connection,
    kind: u16,
    header_len: usize,
) -> io::Result<Vec<T>> {
    dump_family(route, kind, header_len, 0)
}

pub fn dump_family<T: Parseable<[u8]>>(
    route: &Connection,
    kind: u16,
    header_len: usize,
    family: u8,
) -> io::Result<Vec<T>> {
    let mut request = vec![0; header_len];
    request[0] = family;
    let messages = route.dump(kind, &request)?;
    let parsed = messages.iter().map(|message| T::parse(&message.payload));
    Ok(parsed
        .filter_map(|one| {
            one.inspect_err(|error| log::debug!("rtnetlink: {error}"))
                .ok()
        })
        .collect())
}

pub fn read_links(route: &Connection) -> io::Result<Vec<Link>> {
    let messages = route.dump(abi::RTM_GETLINK, &[0; LINK_HEADER_LEN])?;
    let parsed = messages.iter().filter_map(|one| parse_link(&one.payload));
    let mut links: Vec<_> = parsed.map(from_message).collect();
    for message in dump::<AddressMessage>(route, abi::RTM_GETADDR, 8)? {
        if let Some(link) = links
            .iter_mut()
            .find(|link| link.index == message.header.index)
        {
            link.addresses.extend(own_address(&message));
        }
    }
    Ok(links)
}

/// Most of a link's message is counters and settings that nothing here reads.
pub(super) fn parse_link(payload: &[u8]) -> Option<LinkMessage> {
    let (header, rest) = payload.split_at_checked(LINK_HEADER_LEN)?;
    let mut wanted = header.to_vec();
    for (kind, value) in attributes(rest).filter(|(kind, _)| LINK_ATTRIBUTES.contains(kind)) {
        wanted.put_u16_ne(4 + value.len() as u16);
        wanted.put_u16_ne(kind);
        wanted.put_slice(value);
        wanted.resize(wanted.len().next_multiple_of(4), 0);
    }
    let parsed = LinkMessage::parse(&wanted[..]);
    (parsed.inspect_err(|error| log::debug!("rtnetlink: {error}"))).ok()
}

pub(super) fn from_message(message: LinkMessage) -> Link {
    let flags = message.header.flags;
    let mut link = Link {
        index: message.header.index,
        up: flags.contains(LinkFlags::Up | LinkFlags::LowerUp),
        is_switched_off: !flags.contains(LinkFlags::Up),
        no_arp: flags.contains(LinkFlags::Noarp),
        loopback: flags.contains(LinkFlags::Loopback),
        ..Link::default()
    };
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name.into(),
            LinkAttribute::Address(bytes) => link.mac = mac_text(&bytes),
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

    link
}

fn add_info(link: &mut Link, info: LinkInfo) {
    match info {
        LinkInfo::Kind(kind) => link.kind = kind.to_string().into(),
        LinkInfo::PortData(InfoPortData::BridgePort(settings)) => {
            link.hairpin = settings.contains(&InfoBridgePort::HairpinMode(true));
            link.isolated = settings.contains(&InfoBridgePort::Isolated(true));
            link.port_state = settings.iter().find_map(|setting| match setting {
                InfoBridgePort::State(BridgePortState::Disabled) => Some("disabled".into()),
                InfoBridgePort::State(BridgePortState::Listening) => Some("listening".into()),
                InfoBridgePort::State(BridgePortState::Learning) => Some("learning".into()),
                InfoBridgePort::State(BridgePortState::Blocking) => Some("blocking".into()),
                _ => None,
            });
        }
        LinkInfo::Data(InfoData::Bridge(settings)) => {
            link.calls_iptables = settings.contains(&InfoBridge::NfCallIpTables(true));
            link.calls_ip6tables = settings.contains(&InfoBridge::NfCallIp6Tables(true));
        }
        LinkInfo::Data(InfoData::Netkit(settings)) => {
            link.netkit = netkit_from(&settings);
        }
        LinkInfo::Data(InfoData::Vxlan(settings)) => {
            let tunnel = link.tunnel.insert(unconfigured(TunnelKind::Vxlan));
            // With metadata, a program or Open vSwitch picks the remote.
            link.remotes =
                (!settings.contains(&InfoVxlan::CollectMetadata(true))).then(BTreeMap::new);
            for setting in settings {
                match setting {
                    InfoVxlan::Port(port) => tunnel.port = port,
                    InfoVxlan::Id(id) => tunnel.id = id,
                    InfoVxlan::Local(address) => tunnel.local = Some(address.into()),
                    InfoVxlan::Local6(address) => tunnel.local = Some(address.into()),
                    _ => {}
                }
            }
        }
        LinkInfo::Data(InfoData::Geneve(settings)) => {
            let tunnel = link.tunnel.insert(unconfigured(TunnelKind::Geneve));
            for setting in settings {
                match setting {
                    InfoGeneve::Port(port) => tunnel.port = port,
                    InfoGeneve::Id(id) => tunnel.id = id,
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

fn unconfigured(kind: TunnelKind) -> Tunnel {
    Tunnel {
        kind,
        port: 0,
        id: 0,
        local: None,
    }
}

/// `None` unless it is Ethernet's: an IP tunnel has an IP address in its place.
pub fn mac_text(bytes: &[u8]) -> Option<Mac> {
    let octets = <[u8; 6]>::try_from(bytes)
        .ok()?
        .map(|byte| format!("{byte:02x}"));
    Some(octets.join(":").into())
}

/// On a point-to-point link `Address` is the far end, and `Local` ours.
pub(super) fn own_address(message: &AddressMessage) -> Option<IpNet> {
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
