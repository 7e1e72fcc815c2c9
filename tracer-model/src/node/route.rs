//! Routes, and how full the neighbour tables are.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::text::{Redact, Term, Text, text};

#[derive(Clone, Debug, Default, Redact)]
pub struct Route {
    pub destination: IpNet,
    pub table: u32,
    pub metric: u32,
    pub gateway: Option<IpAddr>,
    /// Empty for a route that discards or throws; several for a multipath one.
    pub devices: Vec<u32>,
    pub discards: bool,
    /// Its type as `ip route` shows it; empty for an ordinary one.
    pub kind: Term,
    /// Learnt from a router advertisement.
    pub advertised: bool,
}

impl Route {
    pub const DEFAULT_TABLE: u32 = 253;
    pub const MAIN_TABLE: u32 = 254;
    pub const LOCAL_TABLE: u32 = 255;

    pub fn is_default(&self) -> bool {
        self.destination.prefix_len() == 0 && !self.is_local()
    }

    /// It makes its addresses the namespace's own, though no link has them.
    pub fn is_local(&self) -> bool {
        self.kind == "local"
    }

    /// It sends the look-up on to the next `ip rule`.
    pub fn throws(&self) -> bool {
        self.kind == "throw"
    }

    pub fn table_name(table: u32) -> Text {
        match table {
            Self::DEFAULT_TABLE => text!("default"),
            Self::MAIN_TABLE => text!("main"),
            Self::LOCAL_TABLE => text!("local"),
            number => text!("{number}"),
        }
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
