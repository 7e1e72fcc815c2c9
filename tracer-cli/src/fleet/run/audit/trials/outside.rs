//! The probes of a Service's NodePorts and outer addresses. Each starts on another node than the
//! one that it enters by, since a node's own traffic is spared the rules for strangers.

use std::collections::HashSet;
use std::net::SocketAddr;

use tracer_model::net::Protocol;
use tracer_model::record::{Aim, Spared, SweptService};
use tracer_model::text::sorted_set;

use super::{Planned, Planner, Scope};
use crate::fleet::api::{ClusterNode, Destination};
use crate::fleet::intent::{Port, Service};

const NODES_PER_PORT: usize = 3;

impl Planner<'_> {
    pub(super) fn add_ways_in(&self, planned: &mut Planned, scope: Scope) {
        let (mut turn, mut entered, mut open_everywhere) = (0, HashSet::new(), None);
        let mut balanced = self.ring.nodes.clone();
        if balanced.iter().any(|node| !node.is_kept_from_balancers) {
            balanced.retain(|node| !node.is_kept_from_balancers);
        }
        for (index, &service) in self.services.iter().enumerate() {
            describe(service, &mut planned.services[index]);
            for port in service.ports.iter().filter(|port| is_meant(port, scope)) {
                if let Scope::Outside(Destination {
                    entry_node: Some(node),
                    ports,
                    ..
                }) = scope
                {
                    for (_, address) in ports {
                        self.enter(planned, index, self.ring.get(node), *address, turn);
                    }
                    continue;
                }
                let local;
                let serving = match service.is_external_local {
                    true => {
                        let nodes = sorted_set(port.working().filter_map(|it| it.node.as_ref()));
                        local =
                            Vec::from_iter(nodes.into_iter().filter_map(|it| self.ring.get(it)));
                        &local
                    }
                    false => &balanced,
                };
                let most = match scope {
                    Scope::Everything => NODES_PER_PORT.min(serving.len()),
                    Scope::Outside(_) => serving.len(),
                };
                for at in (turn..turn + most).filter(|_| port.node_port.is_some()) {
                    let node = serving[at % serving.len()];
                    entered.insert(&node.name);
                    self.enter_by_the_node_port(planned, (index, port), node, at);
                }
                if port.node_port.is_some() && !service.is_external_local {
                    open_everywhere.get_or_insert((index, port));
                }
                for address in service
                    .outer_addresses
                    .iter()
                    .filter(|_| !service.has_source_ranges)
                {
                    let holder = self
                        .ring
                        .nodes
                        .iter()
                        .find(|node| node.addresses.contains(address));
                    let to = holder.map(|node| &node.name);
                    let sender = &self.ring.sender_to(to, turn).name;
                    let server = (Protocol::Tcp, SocketAddr::new(*address, port.number));
                    let (attempt, _) = planned.add(Aim::OuterAddress, sender, server);
                    attempt.serving(service).trial.to = to.cloned();
                }
                turn += NODES_PER_PORT;
            }
        }
        for (turn, node) in balanced
            .iter()
            .filter(|node| !entered.contains(&node.name))
            .enumerate()
        {
            if let Some(port) = open_everywhere {
                self.enter_by_the_node_port(planned, port, node, turn);
            }
        }
    }

    fn enter_by_the_node_port(
        &self,
        planned: &mut Planned,
        (index, port): (usize, &Port),
        node: &ClusterNode,
        turn: usize,
    ) {
        for family in &self.services[index].cluster_ips {
            let address = node
                .internal_addresses
                .iter()
                .find(|it| it.is_ipv4() == family.is_ipv4());
            let has_backends = port.backends_like(*family).next().is_some();
            if let Some((address, number)) = address.zip(port.node_port).filter(|_| has_backends) {
                self.enter(planned, index, Some(node), (*address, number).into(), turn);
            }
        }
    }

    fn enter(
        &self,
        planned: &mut Planned,
        index: usize,
        node: Option<&ClusterNode>,
        address: SocketAddr,
        turn: usize,
    ) {
        let Some(node) = node.filter(|_| self.ring.nodes.len() > 1) else {
            return planned.services[index].spared.push(Spared::NodePort);
        };
        let sender = self.ring.sender_to(Some(&node.name), turn);
        let (attempt, _) = planned.add(Aim::NodePort, &sender.name, (Protocol::Tcp, address));
        attempt.serving(self.services[index]).trial.to = Some(node.name.clone());
    }
}

/// An empty port fails the same from anywhere.
fn is_meant(port: &Port, scope: Scope) -> bool {
    let is_asked_for = match scope {
        Scope::Everything => true,
        Scope::Outside(destination) => destination
            .service_ports
            .contains(&(port.protocol, port.number)),
    };
    is_asked_for && port.protocol == Protocol::Tcp && port.working().next().is_some()
}

fn describe(service: &Service, swept: &mut SweptService) {
    if service.is_external_local {
        let endpoints = service.ports.iter().flat_map(Port::working);
        swept.served_on = Some(Vec::from_iter(sorted_set(
            endpoints.filter_map(|it| it.node.clone()),
        )));
    }
    if service.is_a_load_balancer
        && (service.outer_addresses.is_empty() || service.has_source_ranges)
    {
        swept.spared.push(Spared::LoadBalancer);
    }
    if service
        .ports
        .iter()
        .any(|port| port.protocol == Protocol::Udp && port.node_port.is_some())
    {
        swept.spared.push(Spared::Udp);
    }
}
