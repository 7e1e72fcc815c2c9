//! A proxy takes a connection and makes one of its own, which is the one that meets the network.
//!
//! Nothing in the packets links the two. A connection is taken for the proxy's if it was opened
//! in the proxy's namespace while ours was open, and goes where ours was going. Another client's,
//! that fits as well, is as good a witness. One that goes elsewhere counts only if it was alone.

use std::net::IpAddr;

use tracer_model::net::Protocol;
use tracer_model::node::{Namespace, Node};
use tracer_model::record::{Event, Point, ProbeKind};

use super::exchange::Exchange;

/// Where Istio's ambient mode and Linkerd take other proxies' connections, with no redirect.
const TUNNEL_PORTS: [u16; 2] = [15008, 4143];
const AT_ONCE_NS: u64 = 250_000_000;
/// Before this, data that is not acknowledged may just be on its way.
const OVERDUE_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Onward {
    /// Only its time ties it to its parent.
    pub is_in_doubt: bool,
    /// Its parent waited in vain, so data may have been lost on it.
    pub was_waited_for: bool,
}

impl Exchange {
    /// The client's own pod or the node, if the request was diverted to a socket there.
    pub fn proxy_by_the_client<'a>(&self, node: &'a Node) -> Option<&'a Namespace> {
        let pod = (node.pod(self.origin?)).filter(|pod| !pod.owns(self.server.ip()))?;
        let request = self.request()?;
        let (events, holder) = (request.events(), node.namespace(request.last().netns)?);
        let is_on_loopback = |sent: &Event| pod.link(sent.device).is_some_and(|link| link.loopback);
        let stayed_inside = events.iter().all(|event| event.netns == pod.id)
            && request.loss().is_none()
            && (request.seen_at(&Point::Transmit, pod.id)).all(is_on_loopback);
        // A socket-level balancer may send a pod to itself, with no rule and no foreign address.
        let was_diverted = events.iter().any(|event| event.translation().is_some())
            || !pod.owns(self.backend().ip());
        let was_taken_by_the_node = holder.id == node.host.id
            && self.protocol == Protocol::Tcp
            && self.is_translated()
            && holder.owns(self.backend().ip())
            && node.services().mode.is_some()
            && !(node.endpoints(self.protocol, self.server)).contains(&self.backend())
            && !holder.owns(self.server.ip())
            && holder.rules.redirects().is_some();
        ((stayed_inside && was_diverted) || was_taken_by_the_node).then_some(holder)
    }

    /// The server's pod, if a proxy there took the connection, with the port that it took it on.
    pub fn proxy_by_the_server<'a>(&self, node: &'a Node) -> Option<(&'a Namespace, u16)> {
        let (backend, pod) = (self.backend(), node.pod_at(self.backend().ip())?);
        let rule = (pod.rules.redirects())
            .filter(|_| self.protocol == Protocol::Tcp && self.origin != Some(pod.id))?;
        let events = self.packets.iter().flat_map(|packet| packet.events());
        let mut inside = events.filter(|event| event.netns == pod.id);
        let redirected = inside.find_map(|event| Some(event.translation()?.1.source.port()));
        let is_a_tunnel = self.onward.is_some() && TUNNEL_PORTS.contains(&backend.port());
        // TPROXY changes no address, so only its rule shows it.
        let is_transparent = rule.text.to_ascii_lowercase().contains("tproxy");
        let port = redirected.or((is_a_tunnel || is_transparent).then_some(backend.port()))?;
        Some((pod, port))
    }

    /// The same, if it is a mesh's proxy and no socket has the port that was meant.
    pub fn closed_behind_a_proxy<'a>(&self, node: &'a Node) -> Option<(&'a Namespace, u16)> {
        self.proxy_by_the_server(node).filter(|(pod, _)| {
            pod.rules.redirects_every_port()
                && pod.sockets.is_some()
                && pod
                    .sockets_on(self.protocol, self.backend().port())
                    .next()
                    .is_none()
        })
    }

    pub fn proxy<'a>(&self, node: &'a Node) -> Option<&'a Namespace> {
        (self.proxy_by_the_client(node)).or_else(|| Some(self.proxy_by_the_server(node)?.0))
    }

    /// A proxy dials only for a connection that it has accepted.
    fn is_accepted(&self) -> bool {
        match &self.probe {
            Some(probe) => self.protocol == Protocol::Tcp && probe.kind != ProbeKind::Connection,
            None => self.onward.is_some() && self.parent.is_some(),
        }
    }

    fn leads_to(&self, leg: &Self, proxy: &Namespace, node: &Node) -> bool {
        let dialled: IpAddr = leg.server.ip();
        if self.proxy_by_the_client(node).is_none() {
            // On loopback, a sidecar also talks to its own agent.
            let is_its_port = leg.server.port() == self.backend().port();
            return proxy.owns(dialled) && (is_its_port || !dialled.is_loopback());
        }
        let mut endpoints = node.endpoints(self.protocol, self.server).iter();
        let is_its_port = [self.server.port()]
            .iter()
            .chain(&TUNNEL_PORTS)
            .any(|port| *port == leg.server.port());
        (dialled == self.server.ip() && is_its_port) || endpoints.any(|one| one.ip() == dialled)
    }
}

/// Gives each proxy's own connection its parent. The exchanges are in the order of their starts.
pub fn tie_onward_connections(exchanges: &mut [Exchange], node: &Node) {
    if exchanges.iter().all(|one| one.onward.is_none()) {
        return;
    }
    for index in 0..exchanges.len() {
        let parent = &exchanges[index];
        let Some(proxy) = parent.is_accepted().then(|| parent.proxy(node)).flatten() else {
            continue;
        };
        let candidates = (index + 1..exchanges.len()).filter(|at| {
            let leg = &exchanges[*at];
            (leg.onward.is_some() && leg.parent.is_none() && leg.origin == Some(proxy.id))
                && (parent.ended_ns == 0 || leg.started_ns <= parent.ended_ns)
                && leg.proxy_by_the_client(node).is_none()
        });
        let fitting = (candidates.clone()).find(|at| parent.leads_to(&exchanges[*at], proxy, node));
        let mut prompt = candidates
            .filter(|at| exchanges[*at].started_ns.saturating_sub(parent.started_ns) < AT_ONCE_NS);
        // The node's own connections are far too many for one to count by its time.
        let alone = (prompt.next()).filter(|_| prompt.next().is_none() && proxy.id != node.host.id);
        let Some(leg) = fitting.or(alone) else {
            continue;
        };
        let has_waited = parent.ended_ns.saturating_sub(parent.started_ns) >= OVERDUE_NS
            && parent
                .dialogue()
                .is_some_and(|dialogue| !dialogue.is_served());
        let inherited = parent.onward.unwrap_or_default();
        let onward = Onward {
            is_in_doubt: fitting.is_none() || inherited.is_in_doubt,
            was_waited_for: has_waited || inherited.was_waited_for,
        };
        (exchanges[leg].parent, exchanges[leg].onward) = (Some(index), Some(onward));
    }
}
