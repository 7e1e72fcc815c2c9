//! Routes, and how full the neighbour tables are.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::text::Redact;

#[derive(Clone, Debug, Redact)]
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

    pub fn is_default(&self) -> bool {
        self.destination.prefix_len() == 0
    }
}

/// The ARP or NDP table, which all namespaces share.
#[derive(Clone, Debug, Default, Redact)]
pub struct NeighbourTable {
    pub ipv6: bool,
    pub entries: u32,
    pub limit: u32,
    /// How often an entry was refused for lack of room.
    pub overflows: u64,
}
