//! The probes of a Service from inside: at its cluster IPs, and at each of its endpoints.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;

use tracer_model::net::Protocol;
use tracer_model::record::{Aim, Difference, Endpoint, Spared};
use tracer_model::text::{HostName, sorted_set};

use super::{Attempt, Planned, Planner, can_be_probed};
use crate::fleet::intent::{Port, Service};

const CLIENTS_PER_PORT: usize = 3;
/// Through a Service, for a fair chance of meeting one endpoint among several.
const TRIES_FOR_AN_ENDPOINT: usize = 8;
const LAGS_TRIED: usize = 3;

/// An endpoint, with the Services that have it.
pub struct Target<'a> {
    pub endpoint: &'a Endpoint,
    services: Vec<&'a Service>,
    /// Its place among its first Service's.
    rank: usize,
}

impl Target<'_> {
    pub fn tried_from<'p>(
        &self,
        node: &HostName,
        aim: Aim,
        planned: &'p mut Planned,
    ) -> &'p mut Attempt {
        let Endpoint {
            protocol, address, ..
        } = *self.endpoint;
        let (attempt, is_new) = planned.add(aim, node, (protocol, address));
        if is_new {
            attempt.trial.to.clone_from(&self.endpoint.node);
            attempt.errand().backends_here = vec![address.ip()];
            for service in &self.services {
                attempt.serving(service);
            }
        }
        attempt
    }
}

impl<'a> Planner<'a> {
    /// Each once, and every Service's first before any second. Notes what is spared instead.
    pub(super) fn endpoints(&self, planned: &mut Planned) -> Vec<Target<'a>> {
        let listening = self
            .readings
            .values()
            .flat_map(|it| &it.inspection.listening);
        let listening = HashSet::<_>::from_iter(listening);
        let mut targets = BTreeMap::new();
        for (&service, swept) in self.services.iter().zip(&mut planned.services) {
            if service.is_an_alias || service.ports.is_empty() {
                swept.spared.push(Spared::NothingToDial);
                continue;
            }
            for port in &service.ports {
                let spared = match port.protocol {
                    _ if self.is_nominal(service, port) => Spared::NominalPort,
                    _ if can_be_probed(service, port) => {
                        for (rank, endpoint) in port.working().enumerate() {
                            let entry = targets.entry((endpoint.address, endpoint.protocol));
                            let new = || Target {
                                endpoint,
                                services: Vec::new(),
                                rank,
                            };
                            entry.or_insert_with(new).services.push(service);
                        }
                        continue;
                    }
                    Protocol::Sctp => Spared::Sctp,
                    _ => Spared::Udp,
                };
                swept.spared.push(spared);
                let is_listening = |it: &&Endpoint| listening.contains(&(it.protocol, it.address));
                swept.listening += port.working().filter(is_listening).count();
            }
        }
        let mut targets = Vec::from_iter(targets.into_values());
        targets.sort_by_key(|target| target.rank);
        targets
    }

    /// The manual's own example of a headless Service names a port that nothing uses.
    fn is_nominal(&self, service: &Service, port: &Port) -> bool {
        let mut closed = self
            .facts
            .closed
            .iter()
            .filter(|_| service.cluster_ips.is_empty());
        closed.any(|it| (&it.service, it.port) == (&service.name, port.number) && it.is_nominal)
    }

    /// Each from another node than its own.
    pub(super) fn add_endpoints(&self, planned: &mut Planned, endpoints: Vec<Target>) {
        for (turn, target) in endpoints.iter().enumerate() {
            let sender = self.ring.sender_to(target.endpoint.node.as_ref(), turn);
            target.tried_from(&sender.name, Aim::Endpoint, planned);
        }
    }

    pub(super) fn add_cluster_ips(&self, planned: &mut Planned) {
        let idle = self
            .facts
            .empty
            .iter()
            .filter(|it| it.vacancy.is_ordinary());
        let idle = HashSet::<_>::from_iter(idle.map(|it| &it.service));
        let (mut turn, mut most_local) = (0, HashMap::new());
        let mut by_address = HashMap::new();
        for &service in self.services.iter().filter(|it| !idle.contains(&it.name)) {
            for port in service
                .ports
                .iter()
                .filter(|port| can_be_probed(service, port))
            {
                for address in service.addresses_of(port) {
                    by_address.insert((port.protocol, address), (service, port));
                    let hosts = port.in_use(address.ip(), service.is_internal_local);
                    let hosts = Vec::from_iter(hosts.map(|it| it.node.as_ref()));
                    let with_one = sorted_set(
                        hosts
                            .iter()
                            .flatten()
                            .filter(|it| self.ring.get(it).is_some()),
                    );
                    let clients = match (hosts.len(), port.backends.len()) {
                        // A pod with only one family's address is no fault of a dual-stack Service.
                        (0, 1..) => Vec::new(),
                        (0, 0) => vec![&self.ring.sender_to(None, turn).name],
                        _ if service.is_internal_local => {
                            let all = with_one.iter().cycle().skip(turn % with_one.len().max(1));
                            all.take(CLIENTS_PER_PORT).map(|it| **it).collect()
                        }
                        _ => (turn..turn + CLIENTS_PER_PORT)
                            .map(|it| &self.ring.sender_to(None, it).name)
                            .collect(),
                    };
                    turn += CLIENTS_PER_PORT + 1;
                    for client in clients {
                        through(planned, client, (service, port, address), 1);
                    }
                    for &node in with_one
                        .into_iter()
                        .filter(|_| port.protocol == Protocol::Tcp)
                    {
                        let best = most_local
                            .entry(node)
                            .or_insert((hosts.len(), (service, port, address)));
                        if hosts.len() < best.0 {
                            *best = (hosts.len(), (service, port, address));
                        }
                    }
                }
            }
        }
        // A backend beside its client is reached by a way of its own, over a bridge.
        for node in &self.ring.nodes {
            if let Some((endpoints, frontend)) = most_local.get(&node.name) {
                through(
                    planned,
                    &node.name,
                    *frontend,
                    if *endpoints > 1 {
                        TRIES_FOR_AN_ENDPOINT
                    } else {
                        1
                    },
                );
            }
        }
        for behind in self.facts.nodes_behind() {
            for lag in behind
                .lags
                .iter()
                .filter(|it| it.difference != Difference::ExtraPort)
                .take(LAGS_TRIED)
            {
                if let Some(&(service, port)) = by_address.get(&(lag.protocol, lag.address)) {
                    through(
                        planned,
                        &behind.node,
                        (service, port, lag.address),
                        TRIES_FOR_AN_ENDPOINT,
                    );
                }
            }
        }
    }
}

fn through(
    planned: &mut Planned,
    client: &HostName,
    (service, port, address): (&Service, &Port, SocketAddr),
    tries: usize,
) {
    let (attempt, _) = planned.add(Aim::ClusterIp, client, (port.protocol, address));
    let here = port
        .backends
        .iter()
        .map(|it| &it.endpoint)
        .filter(|it| it.node.as_ref() == Some(client));
    let errand = attempt.serving(service).errand();
    errand.backends_here = here.map(|it| it.address.ip()).collect();
    errand.tries = errand.tries.max(tries);
}
