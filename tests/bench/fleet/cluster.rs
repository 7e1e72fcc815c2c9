//! A cluster that exists only as numbers. The stand-in API server and the agents both go by it.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tracer_model::net::{DNS_PORT, Protocol};

pub const SERVICES_PER_NODE: usize = 5;
pub const PODS_PER_SERVICE: usize = 5;
const SERVICES_PER_NAMESPACE: usize = 50;
/// With faults, one node in this many is behind the API, and one Service in this many is empty.
const FAULT_EVERY: usize = 100;
/// A node that is behind lacks the last endpoint of one Service in this many.
const STALE_EVERY: usize = 10;
const NODE_PORT_EVERY: usize = 20;

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// DNS is the first.
    pub services: Vec<Service>,
    /// The position of each cluster IP's Service.
    by_address: HashMap<IpAddr, usize>,
}

pub struct Node {
    pub name: String,
    pub address: Ipv4Addr,
    pub zone: String,
    pub pod_network: Ipv4Addr,
    pub pods: Vec<(String, Ipv4Addr)>,
    pub is_behind: bool,
}

pub struct Service {
    pub namespace: String,
    pub name: String,
    pub address: Ipv4Addr,
    pub protocol: Protocol,
    pub port: u16,
    pub target_port: u16,
    pub node_port: Option<u16>,
    pub pods: Vec<Pod>,
    /// Its selector then matches none of its pods.
    pub has_a_typo: bool,
    /// Its last pod is new to a node that is behind.
    pub has_grown: bool,
}

pub struct Pod {
    pub name: String,
    pub address: Ipv4Addr,
    pub node: usize,
}

impl Cluster {
    pub fn new(nodes: usize, has_faults: bool) -> Self {
        let is_faulty = |number| has_faults && number % FAULT_EVERY == FAULT_EVERY / 2;
        let mut nodes = Vec::from_iter((0..nodes).map(|it| Node::new(it, is_faulty(it))));
        let mut scheduler = fastrand::Rng::with_seed(0);
        let mut services = Vec::new();
        for number in 0..nodes.len() * SERVICES_PER_NODE {
            let mut service = Service::new(number, is_faulty(number));
            for replica in 0..PODS_PER_SERVICE {
                let name = format!("{}-7d9c5b6f48-{replica:05}", service.name);
                let node = scheduler.usize(..nodes.len());
                let address = nodes[node].admit(format!("{}/{name}", service.namespace));
                service.pods.push(Pod {
                    name,
                    address,
                    node,
                });
            }
            services.push(service);
        }
        let addresses = services.iter().map(|service| service.address.into());
        Self {
            by_address: addresses.zip(0..).collect(),
            nodes,
            services,
        }
    }

    pub fn service_at(&self, address: IpAddr) -> Option<&Service> {
        Some(&self.services[*self.by_address.get(&address)?])
    }
}

impl Node {
    fn new(number: usize, is_behind: bool) -> Self {
        Self {
            name: format!("worker-{number:04}.compute.internal"),
            address: after([172, 16, 0, 10], number),
            zone: format!("zone-{}", number % 3),
            pod_network: after([10, 128, 0, 0], number * 256),
            pods: Vec::new(),
            is_behind,
        }
    }

    fn admit(&mut self, pod: String) -> Ipv4Addr {
        let address = after(self.pod_network.octets(), self.pods.len() + 2);
        self.pods.push((pod, address));
        address
    }

    pub fn agent(&self) -> String {
        format!("nettrace-{:08x}", self.address.to_bits())
    }

    /// What its rules have for `service`, in order.
    pub fn endpoints_of(&self, service: &Service) -> Vec<SocketAddr> {
        let mut pods = service.listed();
        if self.is_behind && service.has_grown {
            pods = pods.split_last().map_or(pods, |(_, earlier)| earlier);
        }
        let endpoint = |pod: &Pod| (pod.address, service.target_port).into();
        let mut endpoints = Vec::from_iter(pods.iter().map(endpoint));
        endpoints.sort();
        endpoints
    }
}

impl Service {
    fn new(number: usize, has_a_typo: bool) -> Self {
        let ordinary = Self {
            namespace: format!("team-{}", number / SERVICES_PER_NAMESPACE),
            name: format!("service-{number}"),
            address: after([10, 96, 0, 10], number),
            protocol: Protocol::Tcp,
            port: 80,
            target_port: 8080,
            node_port: (number % NODE_PORT_EVERY == 1)
                .then_some(30_000 + (number / NODE_PORT_EVERY) as u16),
            pods: Vec::new(),
            has_a_typo,
            has_grown: number % STALE_EVERY == 2,
        };
        match number {
            0 => Self {
                namespace: "kube-system".into(),
                name: "kube-dns".into(),
                protocol: Protocol::Udp,
                port: DNS_PORT,
                target_port: DNS_PORT,
                ..ordinary
            },
            _ => ordinary,
        }
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn frontend(&self) -> SocketAddr {
        (self.address, self.port).into()
    }

    /// The pods that its EndpointSlice has.
    pub fn listed(&self) -> &[Pod] {
        if self.has_a_typo { &[] } else { &self.pods }
    }
}

fn after(first: [u8; 4], offset: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(u32::from_be_bytes(first) + offset as u32)
}
