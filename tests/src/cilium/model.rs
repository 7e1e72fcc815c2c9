//! What the agent knows. The maps and the API's answers are both made from it.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::options::Options;
use super::policy::{Direction, Policy, Rule, workload_of};
use crate::kubelet::Pod;
use crate::plan::hash;
use crate::proxy::Service;

// bpf/lib/identity.h
pub const HOST: u32 = 1;
pub const WORLD: u32 = 2;
pub const REMOTE_NODE: u32 = 6;

/// A pod of this node.
#[derive(Clone)]
pub struct Endpoint {
    pub id: u16,
    pub pod: Pod,
    pub ifindex: u32,
    pub mac: [u8; 6],
    pub host_side_mac: [u8; 6],
    pub queries_forwarded: u64,
    pub queries_denied: u64,
}

impl Endpoint {
    pub fn identity(&self) -> u32 {
        identity_of(&workload_of(&self.pod))
    }
}

pub struct Model {
    pub options: Options,
    pub endpoints: Vec<Endpoint>,
    pub remote_pod: Pod,
    /// The uplink's, and `cilium_host`'s.
    pub host_addresses: [IpAddr; 2],
    pub remote_node: IpAddr,
    pub services: Vec<Service>,
    pub terminating: Vec<SocketAddr>,
    pub policies: Vec<Policy>,
}

impl Model {
    pub fn policies_on<'a>(
        &'a self,
        endpoint: &Endpoint,
        direction: Direction,
    ) -> impl Iterator<Item = &'a Policy> + use<'a> {
        let workload = workload_of(&endpoint.pod);
        (self.policies.iter())
            .filter(move |policy| policy.workload == workload && policy.direction == direction)
    }

    pub fn enforces(&self, endpoint: &Endpoint, direction: Direction) -> bool {
        self.policies_on(endpoint, direction).next().is_some()
    }

    pub fn rules_on(&self, endpoint: &Endpoint, direction: Direction) -> Vec<(&Policy, &Rule)> {
        let policies = self.policies_on(endpoint, direction);
        policies
            .flat_map(|policy| policy.rules.iter().map(move |rule| (policy, rule)))
            .collect()
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        let local = self.endpoints.iter().map(|endpoint| &endpoint.pod);
        local.chain([&self.remote_pod])
    }
}

/// The agent's threads read the model while a scenario changes it.
#[derive(Clone)]
pub struct SharedModel(Arc<Mutex<Model>>);

impl SharedModel {
    pub fn new(model: Model) -> Self {
        Self(Arc::new(Mutex::new(model)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Model> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Replicas share an identity, from the range that is not reserved.
pub fn identity_of(workload: &str) -> u32 {
    256 + (hash(workload) % 65_000) as u32
}

pub fn service_id(service: &Service) -> u16 {
    1 + (hash((service.address, service.protocol)) % 65_000) as u16
}
