//! What goes to port 53 and is no client's look-up: port scans, and datagrams that are not DNS.
//! Their failures hurt nobody.

use std::collections::HashSet;
use std::net::IpAddr;

use crate::capture::{Content, Headers};
use crate::diagnose::Case;
use crate::journey::Exchange;
use crate::net::{DNS_PORT, Protocol};
use crate::node::Node;
use crate::node::kubernetes::Forwarder;

/// A UDP header, a DNS header, and a question for the root.
const SHORTEST_QUERY_LEN: u32 = 8 + 12 + 5;
const MAX_SCANNERS: usize = 1024;

#[derive(Default)]
pub struct Strays {
    pub count: u64,
    /// The clients on this node that have sent one.
    scanners: HashSet<IpAddr>,
}

impl Strays {
    /// Returns whether the failed exchange is one, and if so counts it.
    pub fn take(&mut self, case: &Case) -> bool {
        let (exchange, client) = (case.exchange, case.exchange.client.ip());
        if !is_stray(case, self.scanners.contains(&client)) {
            return false;
        }
        self.count += u64::from(!exchange.is_midstream);
        if exchange.origin.is_some() && !exchange.is_midstream && self.scanners.len() < MAX_SCANNERS
        {
            self.scanners.insert(client);
        }
        true
    }
}

fn is_stray(case: &Case, is_from_a_scanner: bool) -> bool {
    let (exchange, node) = (case.exchange, case.node);
    if !exchange.is_dns() {
        return false;
    }
    let headers = exchange.request().map(|request| &request.first().headers);
    if headers.is_some_and(is_no_query) {
        return true;
    }
    let name = exchange.question().map(|(name, _)| name);
    let server = exchange.server.ip();
    // Another node may still send to a server that was here a moment ago.
    let was_a_server = || exchange.origin.is_none() && has_reason_to_ask(exchange, case.baseline);
    if (name.is_some_and(|name| node.is_cluster_name(name)) && !node.is_pod_address(server))
        || has_reason_to_ask(exchange, node)
        || was_a_server()
    {
        return false;
    }
    // A program here may have a resolver of its own, in its pod or outside the cluster.
    let is_in_the_cluster = node.host.owns(server)
        || node.is_pod_address(server)
        || node.service_ports_at(server).next().is_some();
    is_from_a_scanner
        || name.is_none()
        || exchange.origin.is_none()
        || (is_in_the_cluster && !server.is_loopback())
}

fn is_no_query(headers: &Headers) -> bool {
    let ip_header_len = crate::net::ip_header_len(headers.tuple.source.ip());
    match &headers.content {
        Content::Datagram { dns: Some(dns) } => dns.code.is_some() || dns.is_odd,
        // A longer one may have had its payload out of the probes' reach.
        Content::Datagram { dns: None } => headers.length < ip_header_len + SHORTEST_QUERY_LEN,
        _ => false,
    }
}

/// The address is a DNS Service's or one of its pods', or the client was told to use it.
fn has_reason_to_ask(exchange: &Exchange, node: &Node) -> bool {
    let (server, address) = (exchange.server, exchange.server.ip());
    let names_it = |nameservers: &[IpAddr]| nameservers.contains(&address);
    let is_a_service = [Protocol::Udp, Protocol::Tcp]
        .iter()
        .any(|protocol| node.service_port(*protocol, server).is_some());
    if is_a_service || names_it(node.kubelet_dns()) {
        return true;
    }
    let serves_a_service = || {
        let mut ports = node.services().ports.iter();
        ports.any(|port| port.address.port() == DNS_PORT && port.endpoints.contains(&server))
    };
    let Some(client) = exchange.origin.and_then(|id| node.namespace(id)) else {
        let may_be_a_client =
            exchange.question().is_some() || node.is_pod_address(exchange.client.ip());
        let is_a_dns_pod =
            || (node.pod_at(address)).is_some_and(|pod| node.dns_server_in(pod).is_some());
        return may_be_a_client && (serves_a_service() || is_a_dns_pod());
    };
    let is_listening = || {
        let owner = node.namespaces().find(|here| here.owns(address));
        owner.is_some_and(|here| here.socket_for(exchange.protocol, server).is_some())
    };
    let is_an_upstream = || {
        let servers = node.kubernetes.dns_servers.iter();
        let mut forwarders = servers.flat_map(|server| server.forwarders.iter().flatten());
        forwarders.any(|forwarder| *forwarder == Forwarder::Address(server))
    };
    (client.resolv_conf.as_ref()).is_some_and(|file| names_it(&file.nameservers))
        || is_listening()
        || is_an_upstream()
        || serves_a_service()
}
