//! The Services as the API wants them, and what each node should make of that.

mod expectation;
#[cfg(test)]
pub mod fixture;
mod lags;

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub use expectation::{Expectation, Viewpoint};
use tracer_model::net::Protocol;
use tracer_model::record::Endpoint;
use tracer_model::text::{HostName, Label, ServiceName};

#[derive(Default)]
pub struct Intent {
    /// In the order of their names.
    pub services: Vec<Service>,
    /// The positions of each cluster IP's Service and port.
    by_address: HashMap<(Protocol, SocketAddr), (usize, usize)>,
    outer_addresses: HashSet<IpAddr>,
}

#[derive(Clone, Debug, Default)]
pub struct Service {
    pub name: ServiceName,
    pub cluster_ips: Vec<IpAddr>,
    /// Its load balancer's, and its external IPs.
    pub outer_addresses: Vec<IpAddr>,
    pub is_a_load_balancer: bool,
    /// Its load balancer admits only some sources.
    pub has_source_ranges: bool,
    pub is_an_alias: bool,
    pub is_internal_local: bool,
    pub is_external_local: bool,
    /// kube-proxy leaves it to another proxy.
    pub is_anothers: bool,
    /// Cilium may then give it backends of other clusters, or leave it off some nodes.
    pub has_cilium_annotations: bool,
    pub selector: Vec<(String, String)>,
    pub ports: Vec<Port>,
    /// Since it or one of its EndpointSlices last changed, by the API server's clock.
    pub age: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: Option<Label>,
    pub protocol: Protocol,
    pub number: u16,
    pub node_port: Option<u16>,
    /// If its `targetPort` is a name.
    pub target_name: Option<Label>,
    /// Those that some node may send to, in the order of their addresses.
    pub backends: Vec<Backend>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    pub endpoint: Endpoint,
    /// Otherwise it is terminating, and still serves.
    pub is_ready: bool,
    /// `publishNotReadyAddresses` calls an endpoint ready that is not.
    pub is_serving: bool,
    pub zone_hints: Vec<String>,
    pub node_hints: Vec<HostName>,
}

impl Intent {
    pub fn new(mut services: Vec<Service>) -> Self {
        services.sort_by(|one, other| one.name.cmp(&other.name));
        let mut by_address = HashMap::new();
        for (index, service) in services.iter().enumerate() {
            for (position, port) in service.ports.iter().enumerate() {
                let addresses = service.addresses_of(port);
                by_address.extend(addresses.map(|it| ((port.protocol, it), (index, position))));
            }
        }
        let outer_addresses = services
            .iter()
            .flat_map(|it| it.outer_addresses.clone())
            .collect();
        Self {
            services,
            by_address,
            outer_addresses,
        }
    }

    pub fn named(&self, name: &ServiceName) -> Option<&Service> {
        let found = self
            .services
            .binary_search_by(|service| service.name.cmp(name));
        Some(&self.services[found.ok()?])
    }

    /// By one of its cluster IPs.
    pub fn port_at(&self, protocol: Protocol, address: SocketAddr) -> Option<(&Service, &Port)> {
        let &(index, position) = self.by_address.get(&(protocol, address))?;
        Some((&self.services[index], &self.services[index].ports[position]))
    }

    /// Each TCP and UDP port at each of its cluster IPs.
    pub fn frontends(&self) -> impl Iterator<Item = (&Service, &Port, SocketAddr)> {
        self.services.iter().flat_map(|service| {
            service.plain_ports().flat_map(move |port| {
                service
                    .addresses_of(port)
                    .map(move |address| (service, port, address))
            })
        })
    }
}

impl Service {
    pub fn namespace(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    pub fn addresses_of(&self, port: &Port) -> impl Iterator<Item = SocketAddr> + use<'_> {
        let number = port.number;
        self.cluster_ips
            .iter()
            .map(move |address| SocketAddr::new(*address, number))
    }

    /// SCTP is neither probed nor compared.
    pub fn plain_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports
            .iter()
            .filter(|port| port.protocol != Protocol::Sctp)
    }

    pub fn empty_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports
            .iter()
            .filter(|port| port.backends.is_empty() && !self.is_an_alias)
    }
}

impl Port {
    pub fn backends_like(&self, address: IpAddr) -> impl Iterator<Item = &Backend> + Clone {
        let all = self.backends.iter();
        all.filter(move |one| one.endpoint.address.is_ipv4() == address.is_ipv4())
    }

    /// Those that should answer anyone who asks.
    pub fn working(&self) -> impl Iterator<Item = &Endpoint> + Clone {
        let working = self
            .backends
            .iter()
            .filter(|one| one.is_ready && one.is_serving);
        working.map(|one| &one.endpoint)
    }

    /// Those that get traffic for `address` from some node. Terminating ones are the last resort:
    /// of the cluster, or under a Local policy of their own node.
    pub fn in_use(&self, address: IpAddr, is_local: bool) -> impl Iterator<Item = &Endpoint> {
        let all = self.backends_like(address);
        let ready = all.clone().filter(|one| one.is_ready);
        let used = all.filter(move |one| {
            let is_a_rival =
                |rival: &Backend| !is_local || rival.endpoint.node == one.endpoint.node;
            one.is_ready || !ready.clone().any(is_a_rival)
        });
        used.map(|one| &one.endpoint)
    }
}

#[cfg(test)]
mod tests {
    use super::fixture::{draining, ready, service};

    fn in_use(backends: &[super::Backend], is_local: bool) -> Vec<String> {
        let service = service("web", 1, backends);
        let used = service.ports[0].in_use(service.cluster_ips[0], is_local);
        used.map(|one| one.address.to_string()).collect()
    }

    #[test]
    fn terminating_endpoints_are_the_last_resort() {
        let mixed = [ready(1, "a"), draining(2, "a"), draining(3, "b")];
        assert_eq!(in_use(&mixed, false), ["10.244.0.1:8080"]);
        assert_eq!(in_use(&mixed, true), ["10.244.0.1:8080", "10.244.0.3:8080"]);
        assert_eq!(in_use(&mixed[1..], false).len(), 2);
    }
}
