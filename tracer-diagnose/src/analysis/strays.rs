//! What a watch sees that is no client's request: port scans, and datagrams that are not DNS.
//! Their failures hurt nobody.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use tracer_model::net::{DNS_PORT, Protocol, ip_header_len};
use tracer_model::node::{Forwarder, Node};
use tracer_model::record::{Content, Headers, Scope};

use crate::evidence::Case;
use crate::journey::Exchange;

/// A UDP header, a DNS header, and a question for the root.
const SHORTEST_QUERY_LEN: u32 = 8 + 12 + 5;
/// TCP's header with an MSS option, as nmap sends it. Linux adds more options to every SYN.
const BARE_SYN_LEN: u32 = 24;
const MAX_REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct Strays {
    pub count: u64,
    /// The clients on this node that have sent one.
    scanners: HashSet<IpAddr>,
    /// The ports that have sent segments which no TCP stack would.
    raw_senders: HashSet<SocketAddr>,
    /// Addresses that have answered a query, and that the node's rules cannot account for.
    resolvers: HashSet<IpAddr>,
}

impl Strays {
    /// Returns whether the exchange is one, and counts it if it failed.
    pub fn take(&mut self, case: &Case, is_served: bool, scope: &Scope) -> bool {
        let exchange = case.exchange;
        let is_stray = self.is_raw(exchange) || (!is_served && self.is_no_look_up(case, scope));
        if is_served {
            self.learn_from(case);
        } else if is_stray && !exchange.is_midstream {
            self.count += 1;
            if exchange.origin.is_some() && self.scanners.len() < MAX_REMEMBERED {
                self.scanners.insert(exchange.client.ip());
            }
        }
        is_stray
    }

    pub fn is_raw(&mut self, exchange: &Exchange) -> bool {
        let Some(headers) = exchange.request().map(|request| &request.first().headers) else {
            return false;
        };
        let Content::Segment { flags, .. } = headers.content else {
            return false;
        };
        let len = headers
            .length
            .saturating_sub(ip_header_len(exchange.client.ip()));
        let is_crafted = match flags & (Content::SYN | Content::ACK) {
            0 => true,
            // A small device elsewhere may send no more than nmap does.
            Content::SYN if exchange.origin.is_none() => len < BARE_SYN_LEN,
            Content::SYN => len <= BARE_SYN_LEN,
            _ => return self.raw_senders.contains(&exchange.client),
        };
        if is_crafted && self.raw_senders.len() < MAX_REMEMBERED {
            self.raw_senders.insert(exchange.client);
        }
        is_crafted
    }

    fn learn_from(&mut self, served: &Case) {
        let (exchange, node, server) = (served.exchange, served.node, served.exchange.server.ip());
        if exchange.origin.is_some()
            && exchange.question().is_some()
            && self.resolvers.len() < MAX_REMEMBERED
            && !self.resolvers.contains(&server)
            && !is_accounted_for(node, server)
        {
            self.resolvers.insert(server);
        }
    }

    fn is_no_look_up(&self, failed: &Case, scope: &Scope) -> bool {
        let request = failed.exchange.request();
        // An address that the operator named is meant to serve.
        let takes_any_server = scope.targets.iter().any(|target| target.address.is_none());
        failed.exchange.is_dns()
            && (request.is_some_and(|request| is_no_query(&request.first().headers))
                || (takes_any_server && !self.is_to_a_resolver(failed)))
    }

    fn is_to_a_resolver(&self, case: &Case) -> bool {
        let (exchange, node, server) = (case.exchange, case.node, case.exchange.server.ip());
        let name = exchange.question().map(|(name, _)| name);
        let is_for_the_cluster = name.is_some_and(|name| node.is_cluster_name(name));
        if (is_for_the_cluster && !node.is_pod_address(server)) || has_reason_to_ask(exchange, node)
        {
            return true;
        }
        match exchange.origin {
            // Another node may still send to a server that was here a moment ago.
            None => has_reason_to_ask(exchange, case.baseline),
            // A program here may have a resolver of its own.
            Some(_) => {
                let is_a_query = name.is_some() && !self.scanners.contains(&exchange.client.ip());
                self.resolvers.contains(&server) || (is_a_query && !is_accounted_for(node, server))
            }
        }
    }
}

/// If a DNS server had this address, the node would know. Under an eBPF datapath that it
/// cannot read it knows no endpoints, and its pods' queries for the Service go straight to one.
fn is_accounted_for(node: &Node, address: IpAddr) -> bool {
    node.service_ports_at(address).next().is_some()
        || (node.host.owns(address) && !address.is_loopback())
        || (node.services().are_known() && node.is_pod_address(address))
}

fn is_no_query(headers: &Headers) -> bool {
    let shortest = ip_header_len(headers.tuple.source.ip()) + SHORTEST_QUERY_LEN;
    match &headers.content {
        Content::Datagram { dns: Some(dns) } => dns.code.is_some() || dns.is_odd,
        // A longer one may have had its payload out of the programs' reach.
        Content::Datagram { dns: None } => headers.length < shortest,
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
    // A node-local cache is on the node's network, so only its Corefile tells what it asks.
    let is_an_upstream = || {
        let servers = node.kubernetes.dns_servers.iter();
        let mut forwarders = servers.flat_map(|server| server.forwarders.iter().flatten());
        node.dns_server_in(client).is_some()
            || forwarders.any(|forwarder| *forwarder == Forwarder::Address(server))
    };
    (client.resolv_conf.as_ref()).is_some_and(|file| names_it(&file.nameservers))
        || is_listening()
        || is_an_upstream()
        || serves_a_service()
}
