//! What one backend holds for one IP family, and the merging of several such readings.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

use super::shape::{NodePortScope, PortName};
use super::{NodePort, ProxyMode, Refusal, ServicePort, Services};
use crate::net::{Family, Protocol};
use crate::netfilter::ipvs::Ipvs;

/// A Service port's address (`None` for a node port), port and protocol.
pub type Key = (Option<IpAddr>, u16, Protocol);

#[derive(Default)]
pub struct Port {
    pub label: Option<PortName>,
    pub is_external: bool,
    pub endpoints: Vec<SocketAddr>,
    pub refusal: Option<Refusal>,
}

pub struct Reading {
    pub mode: ProxyMode,
    pub family: Family,
    pub ports: BTreeMap<Key, Port>,
    pub node_port_scope: NodePortScope,
    pub service_ranges: Vec<IpNet>,
    pub pod_ranges: BTreeSet<IpNet>,
}

impl Reading {
    pub fn new(mode: ProxyMode, family: Family) -> Self {
        Self {
            mode,
            family,
            ports: BTreeMap::new(),
            node_port_scope: NodePortScope::default(),
            service_ranges: Vec::new(),
            pod_ranges: BTreeSet::new(),
        }
    }

    pub fn of_ipvs(family: Family, ipvs: &Ipvs) -> Self {
        const DEFAULT_NODE_PORTS: std::ops::RangeInclusive<u16> = 30000..=32767;
        let services = || {
            ipvs.services
                .iter()
                .filter(|service| Family::of(service.address.ip()) == family)
        };
        // IPVS lists a node port under each of the node's addresses, which are no cluster IPs.
        let with_other_ports =
            services().filter(|service| !DEFAULT_NODE_PORTS.contains(&service.address.port()));
        let cluster_ips: HashSet<_> = with_other_ports
            .map(|service| service.address.ip())
            .collect();
        let ports = services().map(|service| {
            let port = Port {
                label: None,
                is_external: !cluster_ips.contains(&service.address.ip()),
                endpoints: service.active.clone(),
                refusal: service.active.is_empty().then_some(Refusal::NoEndpoints),
            };
            (
                (
                    Some(service.address.ip()),
                    service.address.port(),
                    service.protocol,
                ),
                port,
            )
        });
        Self {
            ports: ports.collect(),
            ..Self::new(ProxyMode::Ipvs, family)
        }
    }

    /// Adds what one rule or element says of a port. The first to give endpoints takes the packets.
    pub fn add(&mut self, key: Key, more: Port) {
        let port = self.ports.entry(key).or_default();
        port.label = port.label.take().or(more.label);
        port.is_external |= more.is_external;
        port.refusal = port.refusal.or(more.refusal);
        if port.endpoints.is_empty() {
            port.endpoints = more.endpoints;
        }
    }
}

/// The mode with the most ports wins. Another's leftovers still act, so they fill the gaps.
pub fn merge(mut readings: Vec<Reading>) -> Services {
    let size = |mode| {
        readings
            .iter()
            .filter(|reading| reading.mode == mode)
            .map(|reading| reading.ports.len())
            .sum::<usize>()
    };
    let modes = [
        ProxyMode::Nftables,
        ProxyMode::IptablesNft,
        ProxyMode::IptablesLegacy,
        ProxyMode::Ipvs,
    ];
    let sizes = modes.map(size);
    readings.sort_by_key(|reading| (Reverse(sizes[reading.mode as usize]), reading.mode as usize));

    let mut services = Services {
        mode: readings.first().map(|reading| reading.mode),
        ..Services::default()
    };
    set_node_port_scope(&mut services, &readings);
    let mut seen = HashSet::new();
    for reading in readings {
        services.service_ranges.extend(reading.service_ranges);
        services.pod_ranges.extend(reading.pod_ranges);
        for (key, port) in reading.ports {
            if seen.insert((reading.family, key)) {
                add_port(&mut services, reading.family, key, port);
            }
        }
    }
    for ranges in [&mut services.service_ranges, &mut services.pod_ranges] {
        ranges.sort();
        ranges.dedup();
    }
    services
}

fn add_port(services: &mut Services, family: Family, (address, number, protocol): Key, port: Port) {
    let Port {
        label,
        is_external,
        endpoints,
        refusal,
    } = port;
    let (name, port_name) = label.map_or((None, None), |label| (Some(label.name), label.port_name));
    match address {
        Some(address) => services.ports.push(ServicePort {
            name,
            port_name: port_name.map(Into::into),
            protocol,
            is_implied: false,
            address: SocketAddr::new(address, number),
            is_cluster_ip: !is_external,
            endpoints,
            refusal,
        }),
        None => services.node_ports.push(NodePort {
            name,
            protocol,
            family,
            port: number,
            endpoints,
            refusal,
        }),
    }
}

fn set_node_port_scope(services: &mut Services, readings: &[Reading]) {
    // kube-proxy writes a skeleton for the IP family that a cluster does not use.
    let in_use = || {
        readings
            .iter()
            .filter(|reading| Some(reading.mode) == services.mode && !reading.ports.is_empty())
    };
    let on_loopback = in_use().any(|reading| reading.node_port_scope.on_loopback);
    let addresses = in_use()
        .any(|reading| reading.node_port_scope.addresses.is_some())
        .then(|| {
            let of_family = |reading: &Reading| {
                let any: IpAddr = if reading.family == Family::Ip6 {
                    Ipv6Addr::UNSPECIFIED.into()
                } else {
                    Ipv4Addr::UNSPECIFIED.into()
                };
                reading
                    .node_port_scope
                    .addresses
                    .clone()
                    .unwrap_or_else(|| IpNet::new(any, 0).into_iter().collect())
            };
            in_use().flat_map(of_family).collect()
        });
    (
        services.node_ports_on_loopback,
        services.node_port_addresses,
    ) = (on_loopback, addresses);
}
