//! One network namespace: the node's own, or a pod's.

use std::net::{IpAddr, SocketAddr};

use super::ipsec::Ipsec;
use super::link::Link;
use super::resolv_conf::ResolvConf;
use super::route::Route;
use super::routing_rule::RoutingRule;
use super::socket::Socket;
use super::sysctl::Sysctls;
use crate::net::Protocol;
use crate::netfilter::Ruleset;
use crate::text::{HostName, Id, Redact, Term};

#[derive(Clone, Debug, Default, Redact)]
pub struct Namespace {
    pub id: NetnsId,
    /// `namespace/name` for a pod where that is known, and the hostname for the node.
    pub name: HostName,
    /// The start of a pod's name that it shares with its siblings.
    pub workload: Option<HostName>,
    pub pod_uid: Option<Id>,
    /// The runtime, if the pod's programs use a network stack other than this kernel's.
    pub sandbox: Option<Term>,
    pub resolv_conf: Option<ResolvConf>,
    pub links: Vec<Link>,
    pub routes: Vec<Route>,
    /// Only for an IP family whose rules are not the kernel's initial ones.
    pub routing_rules: Vec<RoutingRule>,
    pub ipsec: Ipsec,
    /// `None` where the kernel cannot list them.
    pub sockets: Option<Vec<Socket>>,
    pub sysctls: Sysctls,
    pub rules: Ruleset,
    /// Some rules could not be read, so a missing one proves nothing.
    pub rules_incomplete: bool,
    /// No program reads any netfilter queue here.
    pub has_unread_queues: bool,
}

impl Namespace {
    pub fn link(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }

    pub fn bridge_of(&self, port: u32) -> Option<&Link> {
        self.link(self.link(port)?.master?)
            .filter(|master| master.is_bridge())
    }

    /// The device that routes for `index`: its bridge if it is a port, or else itself.
    pub fn routing_link(&self, index: u32) -> Option<&Link> {
        self.bridge_of(index).or_else(|| self.link(index))
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.links
            .iter()
            .flat_map(|link| &link.addresses)
            .map(|address| address.addr())
    }

    pub fn owns(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.addresses().any(|own| own == address)
    }

    pub fn sockets_on(&self, protocol: Protocol, port: u16) -> impl Iterator<Item = &Socket> {
        let sockets = self.sockets.iter().flatten();
        sockets.filter(move |socket| socket.protocol == protocol && socket.local.port() == port)
    }

    pub fn socket_for(&self, protocol: Protocol, address: SocketAddr) -> Option<&Socket> {
        let fitting = self
            .sockets_on(protocol, address.port())
            .filter(|socket| socket.takes(address.ip()));
        // A bound address beats a wildcard; of several that share the port, the fullest tells most.
        fitting.max_by_key(|socket| (!socket.local.ip().is_unspecified(), socket.queued))
    }
}

/// The namespace's inode number, as `lsns` shows it.
pub type NetnsId = u32;
