//! What a fleet's client learnt from the API, to look up by a request's addresses.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use tracer_model::net::Protocol;
use tracer_model::record::{
    ClosedPort, ClusterFacts, EmptyService, IntendedPort, NodeBehind, PolicyRuling,
};
use tracer_model::text::{HostName, ServiceName};

pub struct Api<'a> {
    pub facts: &'a ClusterFacts,
    ports: HashMap<(Protocol, SocketAddr), &'a IntendedPort>,
    node_ports: HashMap<(Protocol, u16), &'a IntendedPort>,
    empty: HashMap<&'a ServiceName, &'a EmptyService>,
    closed: HashMap<(Protocol, SocketAddr), &'a ClosedPort>,
    rulings: HashMap<(&'a HostName, Protocol, SocketAddr), &'a PolicyRuling>,
    behind: HashMap<&'a HostName, &'a NodeBehind>,
}

#[derive(Clone, Debug)]
pub struct FailedRequest {
    /// A pod or a node.
    pub client: HostName,
    pub source: IpAddr,
    pub protocol: Protocol,
    /// As dialled.
    pub server: SocketAddr,
    pub backend: SocketAddr,
}

/// One finding's circumstances.
pub struct Asked<'a> {
    pub api: &'a Api<'a>,
    /// The client's.
    pub node: &'a HostName,
    /// The node that has the address which was dialled, if that is a node's own.
    pub dialled_node: Option<&'a HostName>,
    pub request: Option<FailedRequest>,
}

impl<'a> Api<'a> {
    pub fn new(facts: &'a ClusterFacts) -> Self {
        let ports = facts.ports.iter();
        let at_addresses = (ports.clone()).flat_map(|port| {
            port.addresses
                .iter()
                .map(move |it| ((port.protocol, *it), port))
        });
        // An endpoint that several Services share is told by the first.
        let closed = facts.closed.iter().rev().flat_map(|port| {
            port.endpoints
                .iter()
                .map(move |it| ((it.protocol, it.address), port))
        });

        Self {
            facts,
            ports: at_addresses.collect(),
            node_ports: ports
                .filter_map(|it| Some(((it.protocol, it.node_port?), it)))
                .collect(),
            empty: facts.empty.iter().map(|it| (&it.service, it)).collect(),
            closed: closed.collect(),
            rulings: facts
                .rulings
                .iter()
                .map(|it| ((&it.client, it.protocol, it.backend), it))
                .collect(),
            behind: facts.nodes_behind().map(|it| (&it.node, it)).collect(),
        }
    }

    pub fn port(
        &self,
        protocol: Protocol,
        server: SocketAddr,
        is_a_nodes: bool,
    ) -> Option<&'a IntendedPort> {
        let of_the_node = || {
            self.node_ports
                .get(&(protocol, server.port()))
                .filter(|_| is_a_nodes)
        };
        self.ports
            .get(&(protocol, server))
            .or_else(of_the_node)
            .copied()
    }

    pub fn empty(&self, service: &ServiceName) -> Option<&'a EmptyService> {
        self.empty.get(service).copied()
    }

    pub fn closed(&self, protocol: Protocol, endpoint: SocketAddr) -> Option<&'a ClosedPort> {
        self.closed.get(&(protocol, endpoint)).copied()
    }

    pub fn ruling(
        &self,
        client: &'a HostName,
        protocol: Protocol,
        backend: SocketAddr,
    ) -> Option<&'a PolicyRuling> {
        self.rulings.get(&(client, protocol, backend)).copied()
    }

    pub fn behind(&self, node: &HostName) -> Option<&'a NodeBehind> {
        self.behind.get(node).copied()
    }
}

impl<'a> Asked<'a> {
    /// The Service port that was dialled.
    pub fn port(&self) -> Option<&'a IntendedPort> {
        let request = self.request.as_ref()?;
        self.api.port(
            request.protocol,
            request.server,
            self.dialled_node.is_some(),
        )
    }

    pub fn is_a_node_port(&self) -> bool {
        let dialled = self.request.as_ref().map(|request| request.server);
        self.port()
            .zip(dialled)
            .is_some_and(|(port, dialled)| !port.addresses.contains(&dialled))
    }

    /// The node whose rules should have chosen its backend.
    pub fn translator(&self) -> &'a HostName {
        self.dialled_node
            .filter(|_| self.is_a_node_port())
            .unwrap_or(self.node)
    }

    pub fn ruling(&self) -> Option<&PolicyRuling> {
        let request = self.request.as_ref()?;
        self.api
            .ruling(&request.client, request.protocol, request.backend)
    }
}
