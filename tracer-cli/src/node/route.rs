//! Routes, and how full the neighbour tables are.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::neighbour_table::{NeighbourTableAttribute, NeighbourTableMessage};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteProtocol, RouteType,
};
use serde::{Deserialize, Serialize};

use super::link::dump;
use crate::netlink::Connection;
use crate::platform::abi;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub destination: IpNet,
    pub table: u32,
    pub metric: u32,
    pub gateway: Option<IpAddr>,
    /// Empty for a blackhole, unreachable or prohibit route; several for a multipath one.
    pub devices: Vec<u32>,
    pub discards: bool,
    /// Learnt from a router advertisement.
    pub advertised: bool,
}

impl Route {
    pub const MAIN_TABLE: u32 = 254;

    pub fn all(route: &Connection) -> io::Result<Vec<Self>> {
        let messages = dump::<RouteMessage>(route, abi::RTM_GETROUTE, 12)?;
        Ok(messages
            .into_iter()
            .filter_map(Self::from_message)
            .collect())
    }

    pub fn is_default(&self) -> bool {
        self.destination.prefix_len() == 0
    }

    fn from_message(message: RouteMessage) -> Option<Self> {
        let header = message.header;
        let mut destination = match header.address_family {
            AddressFamily::Inet => IpAddr::from(Ipv4Addr::UNSPECIFIED),
            AddressFamily::Inet6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
            _ => return None,
        };
        let discards = match header.kind {
            RouteType::Unicast => false,
            RouteType::BlackHole | RouteType::Unreachable | RouteType::Prohibit => true,
            _ => return None,
        };
        let (mut table, mut metric, mut gateway, mut devices) =
            (header.table.into(), 0, None, Vec::new());
        for attribute in message.attributes {
            match attribute {
                RouteAttribute::Destination(address) => destination = ip_address(&address)?,
                RouteAttribute::Gateway(address) => gateway = ip_address(&address),
                RouteAttribute::Table(number) => table = number,
                RouteAttribute::Priority(number) => metric = number,
                RouteAttribute::Oif(device) if !discards => devices.push(device),
                RouteAttribute::MultiPath(hops) => {
                    devices.extend(hops.iter().map(|hop| hop.interface_index))
                }
                _ => {}
            }
        }
        let destination = IpNet::new(destination, header.destination_prefix_length).ok()?;
        let advertised = header.protocol == RouteProtocol::Ra;
        Some(Self {
            destination,
            table,
            metric,
            gateway,
            devices,
            discards,
            advertised,
        })
    }
}

fn ip_address(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}

/// The ARP or NDP table, which all namespaces share.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NeighbourTable {
    pub ipv6: bool,
    pub entries: u32,
    pub limit: u32,
    /// How often an entry was refused for lack of room.
    pub overflows: u64,
}

impl NeighbourTable {
    pub fn all(route: &Connection) -> io::Result<Vec<Self>> {
        let messages = dump::<NeighbourTableMessage>(route, abi::RTM_GETNEIGHTBL, 4)?;
        // The dump also has a message for each device, which has no limit.
        Ok(messages
            .into_iter()
            .map(Self::from_message)
            .filter(|table| table.limit > 0)
            .collect())
    }

    fn from_message(message: NeighbourTableMessage) -> Self {
        let mut table = Self {
            ipv6: message.header.family == AddressFamily::Inet6,
            ..Self::default()
        };
        for attribute in message.attributes {
            match attribute {
                NeighbourTableAttribute::Config(config) => table.entries = config.entries,
                NeighbourTableAttribute::Threshold3(limit) => table.limit = limit,
                NeighbourTableAttribute::Stats(stats) => table.overflows = stats.table_fulls,
                _ => {}
            }
        }
        table
    }
}
