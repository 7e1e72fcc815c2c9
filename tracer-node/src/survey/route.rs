//! Reads routes, and how full the neighbour tables are.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::neighbour_table::{NeighbourTableAttribute, NeighbourTableMessage};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteProtocol, RouteType, RouteVia,
};
use tracer_model::node::{NeighbourTable, Route};

use super::link::dump;
use crate::platform::{Connection, abi};

/// Leaves out the local routes that only repeat a link's address, and the routes that are dead.
pub fn read_routes(route: &Connection) -> io::Result<Vec<Route>> {
    let messages = dump::<RouteMessage>(route, abi::RTM_GETROUTE, 12)?;
    Ok(messages.into_iter().filter_map(route_from).collect())
}

pub(super) fn route_from(message: RouteMessage) -> Option<Route> {
    let header = message.header;
    let mut destination = match header.address_family {
        AddressFamily::Inet => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        AddressFamily::Inet6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        _ => return None,
    };
    let is_the_kernels = header.protocol == RouteProtocol::Kernel;
    let (kind, discards) = match header.kind {
        _ if header.flags.contains(RouteFlags::Dead) => return None,
        RouteType::Unicast => ("", false),
        RouteType::BlackHole => ("blackhole", true),
        RouteType::Unreachable => ("unreachable", true),
        RouteType::Prohibit => ("prohibit", true),
        RouteType::Throw => ("throw", false),
        RouteType::Local if !is_the_kernels => ("local", false),
        _ => return None,
    };
    let (mut table, mut metric, mut gateway, mut devices) =
        (header.table.into(), 0, None, Vec::new());
    for attribute in message.attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip_address(&address)?,
            RouteAttribute::Gateway(address) => gateway = ip_address(&address),
            RouteAttribute::Via(RouteVia::Inet6(address)) => gateway = Some(address.into()),
            RouteAttribute::Table(number) => table = number,
            RouteAttribute::Priority(number) => metric = number,
            RouteAttribute::Oif(device) if !discards && kind != "throw" => devices.push(device),
            RouteAttribute::MultiPath(hops) => {
                devices.extend(hops.iter().map(|hop| hop.interface_index))
            }
            _ => {}
        }
    }
    let destination = IpNet::new(destination, header.destination_prefix_length).ok()?;
    let advertised = header.protocol == RouteProtocol::Ra;
    Some(Route {
        destination,
        table,
        metric,
        gateway,
        devices,
        discards,
        kind: kind.into(),
        advertised,
    })
}

fn ip_address(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}

pub fn read_neighbour_tables(route: &Connection) -> io::Result<Vec<NeighbourTable>> {
    let messages = dump::<NeighbourTableMessage>(route, abi::RTM_GETNEIGHTBL, 4)?;
    // The dump also has a message for each device, which has no limit.
    Ok(messages
        .into_iter()
        .map(table_from)
        .filter(|table| table.limit > 0)
        .collect())
}

pub(super) fn table_from(message: NeighbourTableMessage) -> NeighbourTable {
    let mut table = NeighbourTable {
        ipv6: message.header.family == AddressFamily::Inet6,
        ..NeighbourTable::default()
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
