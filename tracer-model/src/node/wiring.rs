//! Whether a pod is connected to its node: not yet as it starts, and no longer once it has ended.

use std::net::IpAddr;

use super::namespace::{Namespace, NetnsId};
use super::route::Route;
use super::snapshot::Node;
use crate::net::is_link_local;
use crate::text::{Phrase, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingWiring {
    Address,
    Link,
    DefaultRoute,
    /// The node has neither put it on a bridge nor routed to it.
    WayIn,
}

impl Phrase for MissingWiring {
    fn add_to(&self, text: &mut Text) {
        let reason = match self {
            Self::Address => "it has no address",
            Self::Link => "its link is down",
            Self::DefaultRoute => "it has no default route",
            Self::WayIn => "the node has no way to it",
        };
        reason.add_to(text);
    }
}

impl Namespace {
    /// The link of the node that its macvlan or ipvlan hangs off.
    pub fn parent_link(&self) -> Option<u32> {
        self.links.iter().find_map(|link| link.parent)
    }

    /// The addresses that it can be reached at from beyond its own links.
    pub fn routable_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses()
            .filter(|address| !address.is_loopback() && !is_link_local(*address))
    }
}

impl Node {
    pub fn missing_wiring(&self, pod: &Namespace) -> Option<MissingWiring> {
        let port = self.port_of(pod.id)?;
        // A route that discards was put there on purpose.
        let leads_to_it = |route: &Route| {
            let mut addresses = pod.routable_addresses();
            addresses.any(|address| route.destination.contains(&address))
                && (route.devices.contains(&port.index)
                    || (route.discards && pod.owns(route.destination.addr())))
        };
        // An eBPF datapath needs no route.
        let has_a_way_in = || {
            port.master.is_some() || port.has_programs() || self.host.routes.iter().any(leads_to_it)
        };
        Some(match () {
            () if pod.routable_addresses().next().is_none() => MissingWiring::Address,
            () if !port.up => MissingWiring::Link,
            () if !pod.routes.iter().any(Route::is_default) => MissingWiring::DefaultRoute,
            () if !has_a_way_in() => MissingWiring::WayIn,
            () => return None,
        })
    }

    /// The pod hangs off this node, with an address.
    pub fn is_connected_to(&self, pod: NetnsId) -> bool {
        let has_an_address = |pod: &Namespace| pod.routable_addresses().next().is_some();
        let has_a_link =
            |pod: &&Namespace| self.port_of(pod.id).is_some() || pod.parent_link().is_some();
        self.pod(pod).filter(has_a_link).is_some_and(has_an_address)
    }

    /// The pod was connected in the `earlier` reading, and is not in this one.
    pub fn has_lost(&self, pod: NetnsId, earlier: &Self) -> bool {
        earlier.is_connected_to(pod) && !self.is_connected_to(pod)
    }

    /// The address belongs among this node's pods, and none of them has it.
    pub fn is_vacant(&self, address: IpAddr) -> bool {
        self.gaps.is_empty()
            && self.namespaces().all(|namespace| !namespace.owns(address))
            && self
                .local_pod_subnets()
                .any(|subnet| subnet.contains(&address))
    }

    /// The pod's bridge, or the parent of its only link; `None` if it is routed.
    pub fn wiring_of(&self, pod: NetnsId) -> Option<u32> {
        match self.port_of(pod) {
            Some(_) => self.bridge_of_pod(pod).map(|bridge| bridge.index),
            None => self.pod(pod)?.parent_link(),
        }
    }
}
