//! Which of a node's connections are to Services. The monitor has no business with the rest.

use std::collections::HashMap;
use std::net::SocketAddr;

use tracer_diagnose::journey::Exchange;
use tracer_model::net::Protocol;
use tracer_model::netfilter::Refusal;
use tracer_model::node::Node;
use tracer_model::record::Destination;

#[derive(Default)]
pub struct Directory {
    frontends: HashMap<(Protocol, SocketAddr), Frontend>,
    node_ports: HashMap<(Protocol, u16), Frontend>,
    /// One that several Services share goes by its own address, as nothing here says which was dialled.
    endpoints: HashMap<(Protocol, SocketAddr), Destination>,
}

struct Frontend {
    destination: Destination,
    is_empty: bool,
}

impl Directory {
    /// Where all of the rules have gone, the Services have not, and their failures still count.
    pub fn learn(&mut self, node: &Node) {
        let services = node.services();
        if services.ports.is_empty() {
            return;
        }
        *self = Self::default();
        let mut ports = Vec::from_iter(&services.ports);
        ports.sort_by_key(|port| (!port.is_cluster_ip, &port.name, port.address));
        for port in ports {
            let destination = Destination {
                service: port.name.clone(),
                address: port.address.ip(),
            };
            for endpoint in &port.endpoints {
                let known = self
                    .endpoints
                    .entry((port.protocol, *endpoint))
                    .or_insert_with(|| destination.clone());
                if port.is_cluster_ip && !known.is(&destination) {
                    *known = Destination {
                        service: None,
                        address: endpoint.ip(),
                    };
                }
            }
            let is_empty = port.refusal == Some(Refusal::NoEndpoints);
            self.frontends.insert(
                (port.protocol, port.address),
                Frontend {
                    destination,
                    is_empty,
                },
            );
        }
        for port in &services.node_ports {
            let by_its_pods = port
                .endpoints
                .first()
                .and_then(|it| self.endpoints.get(&(port.protocol, *it)));
            let address = by_its_pods.map_or([0; 4].into(), |it| it.address);
            let destination = Destination {
                service: port.name.clone(),
                address,
            };
            let is_empty = port.refusal == Some(Refusal::NoEndpoints);
            self.node_ports.insert(
                (port.protocol, port.port),
                Frontend {
                    destination,
                    is_empty,
                },
            );
        }
    }

    pub fn service_of(&self, exchange: &Exchange, node: &Node) -> Option<&Destination> {
        let (protocol, server) = (exchange.protocol, exchange.server);
        let of_the_node = || {
            self.node_ports
                .get(&(protocol, server.port()))
                .filter(|_| node.host.owns(server.ip()))
        };
        if let Some(frontend) = self.frontends.get(&(protocol, server)).or_else(of_the_node) {
            // Strangers are turned away on purpose: by a firewall, or by a Local traffic policy.
            let is_admitted =
                exchange.origin.is_some() || exchange.is_translated() || frontend.is_empty;
            return is_admitted.then_some(&frontend.destination);
        }
        // Whoever else here dials an endpoint, as kubelet's probes do, is not using the Service.
        let picks_for_its_pod = |id| {
            let pod = node.pod(id);
            pod.is_some_and(|pod| {
                node.services().datapath.is_some() || pod.rules.redirects().is_some()
            })
        };
        self.endpoints
            .get(&(protocol, server))
            .filter(|_| exchange.origin.is_none_or(picks_for_its_pod))
    }

    pub fn has_endpoint(&self, protocol: Protocol, address: SocketAddr) -> bool {
        self.endpoints.contains_key(&(protocol, address))
    }

    /// Whether anything that was dialled there would still be a Service's.
    pub fn has(&self, protocol: Protocol, address: SocketAddr) -> bool {
        self.has_endpoint(protocol, address)
            || self.frontends.contains_key(&(protocol, address))
            || self.node_ports.contains_key(&(protocol, address.port()))
    }
}
