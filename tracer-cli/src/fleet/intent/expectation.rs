//! The endpoints that a node should have for each Service port, as kube-proxy chooses them
//! (`pkg/proxy/topology.go`).

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use tracer_model::net::Protocol;
use tracer_model::netfilter::Digest;
use tracer_model::text::HostName;

use super::{Backend, Intent, Port, Service};
use crate::live::checking::Inspect;

/// As much of a node as the choice goes by.
#[derive(Clone, Copy, Default)]
pub struct Viewpoint<'a> {
    /// `None` stands for any node that no endpoint is on or hinted for.
    pub node: Option<&'a HostName>,
    pub zone: Option<&'a str>,
}

type Frontend<'a> = (&'a Service, &'a Port, SocketAddr);

/// Makes each node's order in a time that does not grow with the Services that it has no part in.
pub struct Expectation<'a> {
    ranges: Vec<RangeInclusive<IpAddr>>,
    for_any_node: Digest,
    by_zone: HashMap<&'a str, Digest>,
    with_zone_hints: Vec<Frontend<'a>>,
    /// Those for which a node differs from the rest of its zone.
    peculiar: HashMap<&'a HostName, Vec<Frontend<'a>>>,
    endpoints: HashMap<&'a HostName, BTreeSet<(Protocol, SocketAddr)>>,
}

impl Service {
    /// The fewest that a proxy may have. One that ignores the hints has more.
    pub fn expected(&self, port: &Port, address: IpAddr, at: Viewpoint) -> Vec<SocketAddr> {
        let is_here = |one: &&Backend| at.node.is_some() && one.endpoint.node.as_ref() == at.node;
        let usable = port
            .backends_like(address)
            .filter(|it| !self.is_internal_local || is_here(it));
        let (ready, draining): (Vec<_>, Vec<_>) = usable.partition(|one| one.is_ready);
        let hinted = |has_hints: fn(&Backend) -> bool, is_for_us: &dyn Fn(&Backend) -> bool| {
            let ours = Vec::from_iter(ready.iter().copied().filter(|one| is_for_us(one)));
            let holds = !self.is_internal_local && ready.iter().all(|one| has_hints(one));
            (holds && !ours.is_empty()).then_some(ours)
        };
        let for_the_node = hinted(|one| !one.node_hints.is_empty(), &|one| {
            at.node.is_some_and(|node| one.node_hints.contains(node))
        });
        let for_the_zone = || {
            hinted(|one| !one.zone_hints.is_empty(), &|one| {
                one.zone_hints
                    .iter()
                    .any(|zone| Some(zone.as_str()) == at.zone)
            })
        };
        let chosen = for_the_node.or_else(for_the_zone);
        let chosen = chosen.unwrap_or(if ready.is_empty() { draining } else { ready });
        chosen.iter().map(|one| one.endpoint.address).collect()
    }
}

impl<'a> Expectation<'a> {
    pub fn new(intent: &'a Intent) -> Self {
        let mut this = Self {
            ranges: [true, false]
                .into_iter()
                .filter_map(|ipv4| span(intent, ipv4))
                .collect(),
            for_any_node: Digest::with_room_for(intent.frontends().count()),
            by_zone: HashMap::new(),
            with_zone_hints: Vec::new(),
            peculiar: HashMap::new(),
            endpoints: HashMap::new(),
        };
        for frontend @ (service, port, address) in intent.frontends() {
            if service.is_anothers {
                continue;
            }
            let expected = service.expected(port, address.ip(), Viewpoint::default());
            this.for_any_node.add(port.protocol, address, &expected);
            if port.backends.iter().any(|one| !one.zone_hints.is_empty()) {
                this.with_zone_hints.push(frontend);
            }
            let named = port.backends.iter().flat_map(|one| {
                let own = one
                    .endpoint
                    .node
                    .iter()
                    .filter(|_| service.is_internal_local);
                own.chain(&one.node_hints)
            });
            for node in BTreeSet::from_iter(named) {
                this.peculiar.entry(node).or_default().push(frontend);
            }
        }
        let ports = intent.services.iter().flat_map(Service::plain_ports);
        for endpoint in ports.flat_map(Port::working) {
            if let Some(node) = &endpoint.node {
                this.endpoints
                    .entry(node)
                    .or_default()
                    .insert((endpoint.protocol, endpoint.address));
            }
        }
        this
    }

    pub fn order_for(&mut self, node: &'a HostName, zone: Option<&'a str>) -> Inspect {
        let of_the_zone = Viewpoint { node: None, zone };
        let mut digest = match zone {
            None => self.for_any_node.clone(),
            Some(name) => (self.by_zone.entry(name))
                .or_insert_with(|| {
                    let mut digest = self.for_any_node.clone();
                    shift(
                        &mut digest,
                        &self.with_zone_hints,
                        Viewpoint::default(),
                        of_the_zone,
                    );
                    digest
                })
                .clone(),
        };
        let peculiar = self.peculiar.get(node).map_or(&[][..], Vec::as_slice);
        shift(
            &mut digest,
            peculiar,
            of_the_zone,
            Viewpoint {
                node: Some(node),
                zone,
            },
        );
        Inspect {
            ranges: self.ranges.clone(),
            digest,
            endpoints: self
                .endpoints
                .get(node)
                .into_iter()
                .flatten()
                .copied()
                .collect(),
        }
    }

    /// Each frontend, in its bucket of the digests.
    pub fn buckets(&self, intent: &'a Intent) -> HashMap<usize, Vec<Frontend<'a>>> {
        let mut buckets = HashMap::<_, Vec<_>>::new();
        for frontend @ (.., address) in intent.frontends() {
            buckets
                .entry(self.for_any_node.bucket_of(address))
                .or_default()
                .push(frontend);
        }
        buckets
    }
}

fn shift(digest: &mut Digest, frontends: &[Frontend], from: Viewpoint, to: Viewpoint) {
    for &(service, port, address) in frontends {
        digest.remove(
            port.protocol,
            address,
            &service.expected(port, address.ip(), from),
        );
        digest.add(
            port.protocol,
            address,
            &service.expected(port, address.ip(), to),
        );
    }
}

/// A node cannot always tell a cluster IP from a load balancer's address, but by this it can.
fn span(intent: &Intent, ipv4: bool) -> Option<RangeInclusive<IpAddr>> {
    let all = intent
        .services
        .iter()
        .flat_map(|service| &service.cluster_ips);
    let all = all.copied().filter(|address| address.is_ipv4() == ipv4);
    Some(all.clone().min()?..=all.max()?)
}

#[cfg(test)]
mod tests {
    use super::super::fixture::{draining, pod_address, ready, service};
    use super::*;

    fn hinted(host: u8, node: &str, zone: &str, has_a_node_hint: bool) -> Backend {
        Backend {
            zone_hints: vec![zone.to_owned()],
            node_hints: Vec::from_iter(has_a_node_hint.then(|| node.into())),
            ..ready(host, node)
        }
    }

    fn services() -> Vec<Service> {
        let local = [ready(1, "a"), draining(2, "a"), draining(3, "b")];
        let spread = |by_node| {
            [(1, "a", "east"), (2, "b", "east"), (3, "c", "west")]
                .map(|(host, node, zone)| hinted(host, node, zone, by_node))
        };
        vec![
            Service {
                is_internal_local: true,
                ..service("local", 1, &local)
            },
            service("by-zone", 2, &spread(false)),
            service("by-node", 3, &spread(true)),
            service(
                "half-hinted",
                4,
                &[hinted(1, "a", "east", true), ready(2, "b")],
            ),
        ]
    }

    #[test]
    fn each_node_gets_the_endpoints_that_kube_proxy_would_choose() {
        let cases: [(_, _, [&[u8]; 4]); 4] = [
            ("a", Some("east"), [&[1], &[1, 2], &[1], &[1, 2]]),
            ("b", Some("east"), [&[3], &[1, 2], &[2], &[1, 2]]),
            ("d", Some("west"), [&[], &[3], &[3], &[1, 2]]),
            ("e", Some("north"), [&[], &[1, 2, 3], &[1, 2, 3], &[1, 2]]),
        ];
        for (node, zone, hosts) in cases {
            let (node, intent) = (HostName::from(node), Intent::new(services()));
            let at = Viewpoint {
                node: Some(&node),
                zone,
            };
            let mut digest = Digest::with_room_for(hosts.len());
            for (service, hosts) in services().iter().zip(hosts) {
                let (port, address) = (&service.ports[0], service.cluster_ips[0]);
                let wanted = Vec::from_iter(hosts.iter().map(|host| pod_address(*host)));
                assert_eq!(
                    service.expected(port, address, at),
                    wanted,
                    "{}",
                    service.name
                );
                digest.add(port.protocol, (address, port.number).into(), &wanted);
            }
            assert_eq!(
                Expectation::new(&intent).order_for(&node, zone).digest,
                digest
            );
        }
    }
}
