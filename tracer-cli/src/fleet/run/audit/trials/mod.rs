//! Chooses a sweep's probes: every node and every endpoint is met, and hardly any pair of them.

mod outside;
mod paths;
mod services;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use anyhow::{Result, bail};
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::record::{Aim, ClusterFacts, SweptService, Trial, TrialResult};
use tracer_model::text::{HostName, nearest, sorted_set};

use super::comparing::Reading;
use super::ring::Ring;
use crate::fleet::api::Destination;
use crate::fleet::intent::{Intent, Port, Service};
use crate::live::checking::{Errand, ErrandKind};

#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Everything,
    /// Only the ways in to one Service that its own cluster's pods do not take.
    Outside(&'a Destination),
}

pub struct Planner<'a> {
    /// The nodes that can send.
    pub ring: Ring<'a>,
    pub services: Vec<&'a Service>,
    pub readings: &'a BTreeMap<HostName, Reading>,
    pub facts: &'a ClusterFacts,
}

#[derive(Default)]
pub struct Planned {
    /// In step with the planner's.
    pub services: Vec<SweptService>,
    /// The most needed first.
    pub attempts: Vec<Attempt>,
    by_ends: HashMap<(HostName, Protocol, SocketAddr), usize>,
}

pub struct Attempt {
    pub trial: Trial,
    /// `None` past the limit on probes.
    pub errand: Option<Errand>,
    /// The pod that is dialled, if no Service would tell that it has gone.
    pub beacon: Option<HostName>,
}

impl Planner<'_> {
    pub fn plan(&self, scope: Scope, max_probes: usize) -> Planned {
        let swept = |it: &&Service| SweptService {
            name: it.name.clone(),
            ..SweptService::default()
        };
        let mut planned = Planned {
            services: self.services.iter().map(swept).collect(),
            ..Planned::default()
        };
        if self.ring.nodes.is_empty() {
            return planned;
        }
        if let Scope::Everything = scope {
            let endpoints = self.endpoints(&mut planned);
            self.add_look_ups(&mut planned);
            self.add_paths(&mut planned, &endpoints);
            self.add_cluster_ips(&mut planned);
            self.add_ways_in(&mut planned, scope);
            self.add_endpoints(&mut planned, endpoints);
        } else {
            self.add_ways_in(&mut planned, scope);
        }
        let mut left = max_probes;
        for attempt in &mut planned.attempts {
            attempt.errand.take_if(|errand| {
                left.checked_sub(errand.tries)
                    .map(|rest| left = rest)
                    .is_none()
            });
        }
        planned.by_ends = HashMap::new();
        planned
    }
}

impl Planned {
    /// A node is given each address once, with the most tries that anything wanted for it.
    fn add(
        &mut self,
        aim: Aim,
        from: &HostName,
        (protocol, server): (Protocol, SocketAddr),
    ) -> (&mut Attempt, bool) {
        let next = self.attempts.len();
        let index = *self
            .by_ends
            .entry((from.clone(), protocol, server))
            .or_insert(next);
        if index == next {
            let kind = match protocol {
                Protocol::Udp => ErrandKind::Query(server),
                _ => ErrandKind::Handshake(server),
            };
            self.attempts.push(Attempt::new(aim, from, protocol, kind));
        }
        (&mut self.attempts[index], index == next)
    }
}

impl Attempt {
    fn new(aim: Aim, from: &HostName, protocol: Protocol, kind: ErrandKind) -> Self {
        let trial = Trial {
            aim,
            from: from.clone(),
            pod: None,
            protocol,
            server: match kind {
                ErrandKind::LookUp => None,
                ErrandKind::Query(server) | ErrandKind::Handshake(server) => Some(server),
            },
            to: None,
            services: Vec::new(),
            result: TrialResult::Unsent,
        };
        let is_from_the_node = matches!(aim, Aim::NodePort | Aim::OuterAddress);
        let errand = Errand {
            kind,
            tries: 1,
            is_from_the_node,
            ..Errand::default()
        };
        Self {
            trial,
            errand: Some(errand),
            beacon: None,
        }
    }

    fn errand(&mut self) -> &mut Errand {
        self.errand.get_or_insert_default()
    }

    fn serving(&mut self, service: &Service) -> &mut Self {
        if self.trial.services.last() != Some(&service.name) {
            self.trial.services.push(service.name.clone());
        }
        self.errand()
            .namespace
            .get_or_insert_with(|| service.namespace().into());
        self
    }
}

/// Its server hears nothing of a handshake that is never finished, and DNS is there to be asked.
fn can_be_probed(service: &Service, port: &Port) -> bool {
    port.protocol == Protocol::Tcp
        || (port.protocol, port.number) == (Protocol::Udp, DNS_PORT)
            && service.name.is_the_clusters_dns()
}

/// With no namespace, all of them.
pub fn within<'a>(
    intent: &'a Intent,
    namespaces: &'a [String],
) -> impl Iterator<Item = &'a Service> {
    let is_meant =
        |it: &&Service| namespaces.is_empty() || namespaces.iter().any(|one| one == it.namespace());
    intent.services.iter().filter(is_meant)
}

/// A mistyped namespace must not pass for a healthy one.
pub fn require_services(intent: &Intent, namespaces: &[String]) -> Result<()> {
    let known = sorted_set(intent.services.iter().map(Service::namespace));
    let Some(unknown) = namespaces
        .iter()
        .find(|name| !known.contains(name.as_str()))
    else {
        return Ok(());
    };
    match nearest(unknown, known, ToString::to_string) {
        Some(nearest) => {
            bail!("there is no Service in a namespace {unknown}; the nearest is {nearest}")
        }
        None => bail!("there is no Service in a namespace {unknown}"),
    }
}
