//! Reads each link's neighbours, and the remotes of VXLAN devices.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;

use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState,
};
use tracer_model::net::address_from;
use tracer_model::node::Link;
use tracer_model::text::Mac;

use super::link::{dump, dump_family, mac_text};
use crate::platform::{Connection, abi};

const HEADER_LEN: usize = 12;

pub fn add_neighbours(route: &Connection, links: &mut [Link]) -> io::Result<()> {
    let has_vxlan = links.iter().any(|link| link.kind == "vxlan");
    let mut by_index: HashMap<_, _> = links.iter_mut().map(|link| (link.index, link)).collect();
    for message in dump::<NeighbourMessage>(route, abi::RTM_GETNEIGH, HEADER_LEN)? {
        let (Some(link), (Some(address), mac)) =
            (by_index.get_mut(&message.header.ifindex), ends(&message))
        else {
            continue;
        };
        match message.header.state {
            NeighbourState::Incomplete | NeighbourState::Failed => {
                link.silent_peers.insert(address);
            }
            // Multicast addresses, and links that look nothing up.
            NeighbourState::Noarp if link.tunnel.is_none() => {}
            state => {
                link.peer_macs.extend(mac.map(|mac| (address, mac)));
                (link.permanent_peers)
                    .extend((state == NeighbourState::Permanent).then_some(address));
            }
        }
    }
    if has_vxlan {
        let entries =
            dump_family::<NeighbourMessage>(route, abi::RTM_GETNEIGH, HEADER_LEN, abi::AF_BRIDGE)?;
        by_index.retain(|_, link| link.remotes.is_some());
        for entry in entries {
            if let (Some(link), (Some(remote), Some(mac))) =
                (by_index.get_mut(&entry.header.ifindex), ends(&entry))
            {
                link.remotes.get_or_insert_default().insert(mac, remote);
            }
        }
    }
    Ok(())
}

pub(super) fn ends(message: &NeighbourMessage) -> (Option<IpAddr>, Option<Mac>) {
    let (mut address, mut mac) = (None, None);
    for attribute in &message.attributes {
        match attribute {
            NeighbourAttribute::Destination(destination) => {
                address = match destination {
                    NeighbourAddress::Inet(v4) => Some((*v4).into()),
                    NeighbourAddress::Inet6(v6) => Some((*v6).into()),
                    NeighbourAddress::Other(bytes) => address_from(bytes),
                    _ => None,
                }
            }
            NeighbourAttribute::LinkLayerAddress(bytes) => mac = mac_text(bytes),
            _ => {}
        }
    }
    (address, mac)
}
