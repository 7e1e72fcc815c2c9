//! Where a DNS server or a cache sends a query in turn, for when that was not seen.
//!
//! Over TCP no name can be read from the packets, and a connection may have been open for long.
//! So nettrace makes the same query itself, from the server's namespace.

use std::net::SocketAddr;

use tracer_diagnose::journey::Exchange;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{Forwarder, Namespace, Node};

use super::session::Session;

pub const DNS_OVER_TLS_PORT: u16 = 853;
/// The Service that NodeLocal DNSCache makes, since it has taken the usual one's address.
const CACHES_SERVICE: &str = "kube-system/kube-dns-upstream";
const MAX_UPSTREAMS: usize = 3;

impl Session {
    /// `server` is the namespace that `query` reached.
    pub(super) fn upstreams(
        &self,
        query: &Exchange,
        server: &Namespace,
    ) -> Vec<(Protocol, SocketAddr)> {
        let node = &self.survey.node;
        let name = query
            .question()
            .map(|(name, _)| name.bare().to_ascii_lowercase());
        let name = name.unwrap_or_default();
        let is_for_the_cluster = node.is_cluster_name(&name);
        let connections = self.analysis.open_exchanges().filter(|one| {
            (one.probe.is_none() && one.origin == Some(server.id) && one.protocol == Protocol::Tcp)
                && one.server.port() == DNS_PORT
                && one.last_event_ns() >= query.started_ns
                && node.service_port(one.protocol, one.server).is_some() == is_for_the_cluster
        });
        let seen = Vec::from_iter(connections.map(|one| (Protocol::Tcp, one.server)));
        let mut found = match by_corefile(node, server, &name, query.protocol) {
            Some(configured) => configured,
            None if !seen.is_empty() => seen,
            None if is_for_the_cluster => Vec::from_iter(of_a_cache(node, query)),
            None => inherited(server)
                .map(|address| (query.protocol, address))
                .collect(),
        };
        found.sort();
        found.dedup();
        found.truncate(MAX_UPSTREAMS);
        found
    }
}

/// CoreDNS asks over the protocol that it was asked over, unless it is told to use TCP.
fn by_corefile(
    node: &Node,
    here: &Namespace,
    name: &str,
    asked_over: Protocol,
) -> Option<Vec<(Protocol, SocketAddr)>> {
    let server =
        (node.dns_server_in(here)).or(node.dns_cache().filter(|_| here.id == node.host.id))?;
    let zones = server.zones.iter().filter(|zone| {
        !zone.forwarders.is_empty() && format!(".{name}").ends_with(&format!(".{}", zone.name))
    });
    let (forwarders, is_forced) = match zones.max_by_key(|zone| zone.name.len()) {
        Some(zone) => (&zone.forwarders, zone.forwards_over_tcp),
        // A cache's template has only a placeholder for the cluster's zone.
        None if node.is_cluster_name(name) => return None,
        None => (server.forwarders.as_ref()?, server.forwards_over_tcp),
    };
    let addresses = forwarders.iter().flat_map(|forwarder| match forwarder {
        Forwarder::Address(address) => vec![*address],
        Forwarder::File(_) => inherited(here).collect(),
    });
    let protocol = |address: &SocketAddr| match is_forced || address.port() == DNS_OVER_TLS_PORT {
        true => Protocol::Tcp,
        false => asked_over,
    };
    Some(
        addresses
            .map(|address| (protocol(&address), address))
            .collect(),
    )
}

fn of_a_cache(node: &Node, query: &Exchange) -> Option<(Protocol, SocketAddr)> {
    let ports = node.services().ports.iter().filter(|port| {
        port.protocol == Protocol::Tcp && port.address.is_ipv4() == query.server.is_ipv4()
    });
    let own = ports
        .clone()
        .find(|port| port.name.as_deref() == Some(CACHES_SERVICE));
    let is_the_usual = |address: &SocketAddr| {
        address.port() == DNS_PORT
            && node.dns_service().contains(&address.ip())
            && node.host.socket_for(Protocol::Udp, *address).is_none()
    };
    let address = own
        .map(|port| port.address)
        .or_else(|| ports.map(|port| port.address).find(is_the_usual));
    address.map(|address| (Protocol::Tcp, address))
}

fn inherited(here: &Namespace) -> impl Iterator<Item = SocketAddr> {
    let files = here
        .resolv_conf
        .iter()
        .filter(|file| file.cluster_domain().is_none());
    (files.flat_map(|file| &file.nameservers)).map(|address| SocketAddr::new(*address, DNS_PORT))
}
