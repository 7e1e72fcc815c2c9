//! Asks the API about what has failed: the pods behind a Service, and the policies on a flow.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use tracer_diagnose::analysis::failed_requests;
use tracer_model::record::{ClosedPort, EmptyService, Endpoint, IntendedPort, PolicyRuling};
use tracer_model::text::{ServiceName, Text, sorted_set};

use super::Audit;
use super::trials::Attempt;
use crate::fleet::api::{Directory, Flow, Policies};
use crate::fleet::intent::{Port, Service};
use crate::fleet::transport::Transport;
use crate::live::checking::Closed;

const MAX_RULINGS: usize = 50_000;

impl<T: Transport> Audit<'_, T> {
    /// Brings the empty Services and the closed ports up to the latest reading of the API.
    pub(super) async fn explain_backends(&mut self) {
        let explained = async {
            let mut directory = Directory::new(self.cluster).await;
            let (empty, states) = self.empty_services(&mut directory).await;
            (empty, states, self.closed_ports(&mut directory).await)
        };
        if let Some((empty, states, closed)) = self.interrupt.unless(explained).await {
            let facts = &mut self.gathered.facts;
            (facts.empty, facts.closed) = (empty, closed);
            if let Some(states) =
                states.filter(|_| !self.plan.request.question.is_about_all_services())
            {
                facts.why_no_endpoints = states;
            }
        }
    }

    /// For while the nodes are being read, and the connection to the API would be idle.
    pub(super) async fn explain_emptiness(&self) -> Vec<EmptyService> {
        let explained = async {
            let mut directory = Directory::new(self.cluster).await;
            self.empty_services(&mut directory).await.0
        };
        self.interrupt.unless(explained).await.unwrap_or_default()
    }

    /// With the states of the pods of the last one that was not explained before.
    async fn empty_services(
        &self,
        directory: &mut Directory<'_>,
    ) -> (Vec<EmptyService>, Option<Vec<Text>>) {
        let known = self.gathered.facts.empty.iter();
        let known = known.filter(|it| !self.changed.contains(&it.service));
        let known = HashMap::<_, _>::from_iter(known.map(|it| (&it.service, it)));
        let (mut empty, mut states) = (Vec::new(), None);
        for service in self.services() {
            let Some(port) = service.empty_ports().find(|port| self.is_asked_about(port)) else {
                continue;
            };
            empty.push(match known.get(&service.name) {
                Some(known) => (*known).clone(),
                None => {
                    let (explained, sentences) = directory.explain_emptiness(service, port).await;
                    states = Some(sentences);
                    explained
                }
            });
        }
        (empty, states)
    }

    fn is_asked_about(&self, port: &Port) -> bool {
        self.plan.request.question.is_about_all_services()
            || self
                .plan
                .destination
                .service_ports
                .contains(&(port.protocol, port.number))
    }

    async fn closed_ports(&self, directory: &mut Directory<'_>) -> Vec<ClosedPort> {
        let closed = self
            .readings
            .values()
            .flat_map(|reading| &reading.inspection.closed);
        let closed =
            HashMap::<_, &Closed>::from_iter(closed.map(|it| ((it.protocol, it.address), it)));
        let state_of = |endpoint: &Endpoint| closed.get(&(endpoint.protocol, endpoint.address));
        let listening = self
            .readings
            .values()
            .flat_map(|reading| &reading.inspection.listening);
        let listening = HashSet::<_>::from_iter(listening);
        let mut found = Vec::new();
        for service in self.services().filter(|_| !closed.is_empty()) {
            for port in service
                .ports
                .iter()
                .filter(|port| self.is_asked_about(port))
            {
                let endpoints =
                    Vec::from_iter(port.working().filter(|it| state_of(it).is_some()).cloned());
                let Some((first, state)) =
                    endpoints.first().and_then(|it| Some((it, state_of(it)?)))
                else {
                    continue;
                };
                let declared = match &first.pod {
                    Some(pod) => directory.declared_ports(pod, port.protocol).await,
                    None => Vec::new(),
                };
                let siblings = service
                    .ports
                    .iter()
                    .filter(|other| other.protocol == port.protocol);
                let used = sorted_set(siblings.flat_map(Port::working).map(|it| it.address.port()));
                found.push(ClosedPort {
                    service: service.name.clone(),
                    port: port.number,
                    others: port
                        .working()
                        .filter(|it| listening.contains(&(it.protocol, it.address)))
                        .count(),
                    is_behind_a_proxy: state.is_behind_a_proxy,
                    bound_to: state.bound_to.clone(),
                    open: state
                        .open
                        .iter()
                        .copied()
                        .filter(|it| !used.contains(it))
                        .collect(),
                    is_nominal: service.cluster_ips.is_empty()
                        && !declared.contains(&first.address.port()),
                    declared,
                    endpoints,
                });
            }
        }
        found
    }

    /// For the failures in the agents' own captures.
    pub(super) async fn rule_on_the_answers(&mut self) {
        let Some(policies) = self.policies().await else {
            return;
        };
        // Whatever is wrong with a capture, the report says it.
        let requests = failed_requests(&self.gathered.captures).unwrap_or_default();
        let flows = requests.into_iter().map(|request| {
            let mut endpoints = self.plan.destination.all_endpoints();
            let server = endpoints.find(|it| it.address.ip() == request.backend.ip());
            Flow {
                client: request.client,
                source: Some(request.source),
                protocol: request.protocol,
                backend: request.backend,
                server: server.and_then(|endpoint| endpoint.pod.clone()),
            }
        });
        self.rule_on(&policies, flows.collect()).await;
    }

    pub(super) async fn rule_on_the_trials(&mut self, attempts: &[Attempt]) {
        let failed = attempts
            .iter()
            .filter(|attempt| attempt.trial.result.is_failure());
        let mut flows = BTreeSet::new();
        for Attempt { trial, beacon, .. } in failed {
            let own = self
                .plan
                .node(&trial.from)
                .into_iter()
                .flat_map(|node| &node.internal_addresses);
            let backends = self
                .backends_of(trial)
                .map(|it| (it.address, it.pod.clone()));
            let beacon = trial.server.zip(beacon.clone().map(Some));
            flows.extend(backends.chain(beacon).map(|(backend, server)| {
                Flow {
                    client: trial.client().clone(),
                    source: own
                        .clone()
                        .copied()
                        .find(|it| it.is_ipv4() == backend.is_ipv4()),
                    protocol: trial.protocol,
                    backend,
                    server,
                }
            }));
        }
        if !flows.is_empty()
            && let Some(policies) = self.policies().await
        {
            self.rule_on(&policies, flows).await;
        }
    }

    /// `None` if there are none, or they cannot be read.
    async fn policies(&mut self) -> Option<Policies> {
        let outcome = self.interrupt.unless(self.cluster.policies()).await?;
        let policies =
            outcome.map_err(|error| self.note_failure("NetworkPolicies were not read", &error));
        policies.ok().filter(|policies| !policies.is_empty())
    }

    async fn rule_on(&mut self, policies: &Policies, flows: BTreeSet<Flow>) {
        let ruled = async {
            let (mut directory, mut rulings) = (Directory::new(self.cluster).await, Vec::new());
            for flow in flows
                .iter()
                .filter(|flow| policies.may_govern(flow))
                .take(MAX_RULINGS)
            {
                rulings.extend(policies.rule_on(flow, &mut directory).await?);
            }
            Result::<Vec<PolicyRuling>>::Ok(rulings)
        };
        match self.interrupt.unless(ruled).await {
            Some(Ok(rulings)) => self.gathered.facts.rulings.extend(rulings),
            Some(Err(error)) => {
                self.note_failure("NetworkPolicies were not matched to pods", &error)
            }
            None => {}
        }
    }

    pub(super) fn record_ports<'n>(&mut self, services: impl Iterator<Item = &'n ServiceName>) {
        let known = sorted_set(
            self.gathered
                .facts
                .ports
                .iter()
                .map(|it| it.service.clone()),
        );
        let services = services
            .filter(|name| !known.contains(*name))
            .filter_map(|it| self.intent.named(it));
        let intended = |service: &Service, port: &Port| IntendedPort {
            service: service.name.clone(),
            protocol: port.protocol,
            addresses: (service.cluster_ips.iter().chain(&service.outer_addresses))
                .map(|address| (*address, port.number).into())
                .collect(),
            node_port: port.node_port,
            is_behind_a_balancer: service.is_a_load_balancer,
            endpoints: port.backends.iter().map(|it| it.endpoint.address).collect(),
            has_changed: self.changed.contains(&service.name),
        };
        let ports = services.flat_map(|it| it.ports.iter().map(move |port| intended(it, port)));
        self.gathered.facts.ports.extend(Vec::from_iter(ports));
    }
}
