//! The made-up cluster. An address with a port stands for a server, and for its pod or node too.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;

pub const NODE_A: SocketAddr = address([192, 0, 2, 11], 0);
pub const NODE_B: SocketAddr = address([192, 0, 2, 12], 0);
pub const NODE_C: SocketAddr = address([192, 0, 2, 13], 0);
pub const GATEWAY: SocketAddr = address([192, 0, 2, 1], 0);

/// `shop/client`, on node-a.
pub const CLIENT: SocketAddr = address([10, 244, 1, 2], 0);
/// `shop/web`, on node-a.
pub const WEB: SocketAddr = address([10, 244, 1, 3], 8080);
/// `kube-system/coredns`, on node-a.
pub const COREDNS: SocketAddr = address([10, 244, 1, 4], 53);
/// In node-a's range, and no pod has it.
pub const GONE: SocketAddr = address([10, 244, 1, 99], 53);
/// `shop/api`, on node-b.
pub const API: SocketAddr = address([10, 244, 2, 3], 8080);

pub const DNS_SERVICE: SocketAddr = address([10, 96, 0, 10], 53);
pub const WEB_SERVICE: SocketAddr = address([10, 96, 0, 20], 80);
pub const API_SERVICE: SocketAddr = address([10, 96, 0, 30], 80);
/// The API Service's port on every node.
pub const NODE_PORT: u16 = 30080;

/// The nodes' own, which CoreDNS forwards to.
pub const RESOLVER: SocketAddr = address([198, 51, 100, 53], 53);
pub const OUTSIDE: SocketAddr = address([203, 0, 113, 7], 443);
pub const OUTSIDE_NAME: &str = "www.example.com.";

pub const fn address([a, b, c, d]: [u8; 4], port: u16) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(a, b, c, d)), port)
}

pub const fn port_of(host: SocketAddr, port: u16) -> SocketAddr {
    SocketAddr::new(host.ip(), port)
}

pub fn range(text: &str) -> IpNet {
    text.parse().unwrap()
}
