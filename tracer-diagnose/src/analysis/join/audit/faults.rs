//! Gives each of a sweep's failures its fault, and each fault one finding.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;

use tracer_model::record::{Aim, Sweep, Trial, TrialResult};
use tracer_model::text::{HostName, ServiceName, count, list, text};

use super::grouping::{Grouping, Key, Seat, is_direct};
use super::{Sighting, Trace};
use crate::causes::{
    kube_proxy_not_syncing, network_policy_drop, no_endpoints, service_rules_missing,
};
use crate::evidence::Api;
use crate::finding::{Finding, Rank, Subject};
use crate::ranking::{examine_the_cluster, rank};
use crate::report::ExchangeReport;

/// Past this many, a failing cell shows its fault's journey and not its own.
const MAX_OWN_JOURNEYS: usize = 200;

#[derive(Default)]
pub struct Faults {
    /// The worst first.
    pub findings: Vec<Finding>,
    pub denials: Vec<Finding>,
    pub journeys: Vec<ExchangeReport>,
    /// In step with the sweep's trials.
    pub verdicts: Vec<Verdict>,
}

#[derive(Clone, Default)]
pub struct Verdict {
    /// It failed, and that is not outdated or disproved.
    pub has_failed: bool,
    pub findings: Vec<usize>,
    pub denial: Option<usize>,
    pub journey: Option<usize>,
    /// It was not traced, and is put down to the fault of one like it.
    pub is_presumed: bool,
}

struct Fault {
    finding: Finding,
    journey: Option<ExchangeReport>,
    services: BTreeSet<ServiceName>,
    clients_on: BTreeSet<HostName>,
    places: BTreeSet<HostName>,
    backends: BTreeSet<SocketAddr>,
    trials: BTreeSet<usize>,
}

struct Inquiry<'a> {
    trials: &'a [Trial],
    api: &'a Api<'a>,
    grouping: Grouping<'a>,
    faults: Vec<Fault>,
    keys: HashMap<Key, usize>,
    verdicts: Vec<Verdict>,
    journeys: Vec<ExchangeReport>,
}

impl Faults {
    /// With `is_of_all`, what the API alone says of any Service is a fault too.
    pub fn of(sweep: &Sweep, api: &Api, traces: Vec<Trace>, is_of_all: bool) -> Self {
        let trials = &sweep.trials;
        let verdict = |it: &Trial| Verdict {
            has_failed: it.result.is_failure(),
            ..Verdict::default()
        };
        let mut inquiry = Inquiry {
            trials,
            api,
            grouping: Grouping::new(trials, api),
            faults: Vec::new(),
            keys: HashMap::new(),
            verdicts: trials.iter().map(verdict).collect(),
            journeys: Vec::new(),
        };
        for trace in traces {
            match trace.is_of_dns {
                true => inquiry.take_dns(trace),
                false => inquiry.take(trace),
            }
        }
        inquiry.take_the_apis_word(is_of_all);
        inquiry.fold_in_what_follows();
        inquiry.presume();
        inquiry.finish()
    }
}

impl Inquiry<'_> {
    fn take(&mut self, trace: Trace) {
        let failed = self
            .trials
            .iter()
            .enumerate()
            .filter(|(_, it)| it.result.is_failure() && !it.is_of_dns());
        // An echo has no port.
        let by_ends = HashMap::<_, _>::from_iter(failed.flat_map(|(index, trial)| {
            let echoed = trial
                .server
                .filter(|_| trial.result == TrialResult::TooLarge);
            let servers = trial
                .server
                .into_iter()
                .chain(echoed.map(|it| (it.ip(), 0).into()));
            servers.map(move |server| ((&trial.from, server), index))
        }));
        let mut outdated = Vec::new();
        for sighting in trace.sightings {
            let dialled = sighting.journey.as_ref().map(|journey| journey.server);
            match dialled.and_then(|server| by_ends.get(&(&sighting.node, server))) {
                Some(&index) if self.is_outdated(&sighting, &self.trials[index]) => {
                    outdated.push(index)
                }
                Some(&index) => self.add(sighting, &[index]),
                None if sighting.finding.count == 0 && sighting.finding.is_decisive() => {
                    self.add(sighting, &[])
                }
                None => {}
            }
        }
        let explained = self.explained();
        for index in outdated
            .into_iter()
            .filter(|index| !explained.contains(index))
        {
            self.verdicts[index].has_failed = false;
        }
    }

    /// The node went by endpoints that changed during the run, and it is not one that stays behind.
    fn is_outdated(
        &self,
        Sighting {
            finding, journey, ..
        }: &Sighting,
        trial: &Trial,
    ) -> bool {
        let Some(journey) = journey.as_ref().filter(|_| !is_direct(trial)) else {
            return false;
        };
        let port = self
            .api
            .port(trial.protocol, journey.server, trial.aim == Aim::NodePort);
        let Some(port) = port.filter(|port| port.has_changed) else {
            return false;
        };
        let translator = trial.to.as_ref().unwrap_or(&trial.from);
        self.api.behind(translator).is_none()
            && match journey.backend == journey.server {
                true => finding.cause.rank == Rank::Service && !port.endpoints.is_empty(),
                false => !port.endpoints.contains(&journey.backend),
            }
    }

    /// It repeats all of a node's queries, so it speaks for each that failed.
    fn take_dns(&mut self, trace: Trace) {
        let trials = self.trials.iter().enumerate();
        let failed =
            Vec::from_iter(trials.filter(|(_, it)| it.result.is_failure() && it.is_of_dns()));
        let from = |node: &HostName| {
            Vec::from_iter(
                failed
                    .iter()
                    .filter(|(_, it)| it.from == *node)
                    .map(|it| it.0),
            )
        };
        for node in trace
            .clients
            .iter()
            .filter(|node| trace.sightings.iter().all(|it| it.node != **node))
        {
            from(node)
                .into_iter()
                .for_each(|index| self.verdicts[index].has_failed = false);
        }
        for sighting in trace.sightings {
            let trials = from(&sighting.node);
            self.add(sighting, &trials);
        }
    }

    fn take_the_apis_word(&mut self, is_of_all: bool) {
        let passed = self.trials.iter().filter(|trial| trial.result.is_success());
        let served = passed
            .clone()
            .filter(|it| it.aim == Aim::ClusterIp && self.api.behind(&it.from).is_none());
        let served = HashSet::<_>::from_iter(served.flat_map(|trial| {
            Some((
                trial.services.first()?,
                trial.protocol,
                trial.server?.port(),
            ))
        }));
        let reached =
            HashSet::<_>::from_iter(passed.filter_map(|it| Some((it.server?, it.protocol))));
        let lagging = self.api.facts.comparison.iter().flat_map(|it| &it.services);
        for finding in examine_the_cluster(self.api) {
            let is_disproved = match (&finding.service, &finding.subject) {
                (None, _) => (self.faults.iter()).any(|it| {
                    it.finding.cause != finding.cause
                        && it.finding.cause.rank == Rank::Component
                        && it.finding.cause.explains.contains(&finding.cause)
                        && it.places.contains(&finding.place.node)
                }),
                _ if !is_of_all => true,
                (Some(_), Subject::Port(endpoint)) => self.api.facts.closed.iter().any(|closed| {
                    closed
                        .endpoints
                        .first()
                        .is_some_and(|it| it.address == *endpoint)
                        && !closed.is_behind_a_proxy
                        && closed
                            .endpoints
                            .iter()
                            .all(|it| reached.contains(&(it.address, it.protocol)))
                }),
                // A mesh of clusters can serve what has no endpoint in this one.
                (Some(service), _) => served.iter().any(|(name, protocol, port)| {
                    *name == service
                        && self
                            .api
                            .empty(service)
                            .is_some_and(|it| it.port.is_none_or(|own| own == (*protocol, *port)))
                }),
            };
            if is_disproved {
                continue;
            }
            let services = match &finding.service {
                Some(service) => vec![service.clone()],
                None => lagging.clone().cloned().collect(),
            };
            let (key, node) = (
                self.grouping.key(&finding, None, None),
                finding.place.node.clone(),
            );
            let is_of_a_node = finding.service.is_none();
            let fault = self.fault(key, finding, None);
            if fault.services.is_empty()
                || !is_of_a_node
                || fault.clients_on.len() <= fault.trials.len()
            {
                fault.services.extend(services);
            }
            fault.clients_on.extend(is_of_a_node.then_some(node));
        }
    }

    fn add(
        &mut self,
        Sighting {
            node,
            finding,
            journey,
        }: Sighting,
        trials: &[usize],
    ) {
        let backend = journey.as_ref().map(|journey| journey.backend);
        let first = trials
            .first()
            .map(|index| &self.trials[*index])
            .filter(|it| !it.is_of_dns());
        let key = self.grouping.key(&finding, first, backend);
        let is_new = |index: &&usize| self.verdicts[**index].journey.is_none();
        let without_one = Vec::from_iter(trials.iter().filter(is_new).copied());
        if let Some(journey) = journey
            .as_ref()
            .filter(|_| !without_one.is_empty() && self.journeys.len() < MAX_OWN_JOURNEYS)
        {
            without_one
                .into_iter()
                .for_each(|index| self.verdicts[index].journey = Some(self.journeys.len()));
            self.journeys.push(journey.clone());
        }
        let all = self.trials;
        let fault = self.fault(key, finding, journey);
        fault
            .services
            .extend(trials.iter().flat_map(|index| all[*index].services.clone()));
        fault.trials.extend(trials);
        fault.backends.extend(backend);
        fault.clients_on.insert(node);
    }

    /// It is told by its surest finding.
    fn fault(&mut self, key: Key, finding: Finding, journey: Option<ExchangeReport>) -> &mut Fault {
        let index = *self.keys.entry(key).or_insert(self.faults.len());
        let place = Some(finding.place.node.clone()).filter(|node| !node.is_empty());
        let sureness = |it: &Finding| (!it.is_decisive(), it.confidence);
        match self.faults.get_mut(index) {
            Some(known) if sureness(&known.finding) <= sureness(&finding) => {
                known.finding.count += finding.count
            }
            Some(known) => {
                known.finding = Finding {
                    count: known.finding.count + finding.count,
                    ..finding
                };
                known.journey = journey.or(known.journey.take());
            }
            None => {
                let (services, clients_on, places, backends, trials) = Default::default();
                self.faults.push(Fault {
                    finding,
                    journey,
                    services,
                    clients_on,
                    places,
                    backends,
                    trials,
                });
            }
        }
        self.faults[index].places.extend(place);
        &mut self.faults[index]
    }

    fn explained(&self) -> HashSet<usize> {
        self.faults
            .iter()
            .flat_map(|fault| fault.trials.iter().copied())
            .collect()
    }

    /// Where sight of a packet was lost on its way to a backend that is known to be cut off, and an
    /// empty DNS Service whose reason is known.
    fn fold_in_what_follows(&mut self) {
        let leads_to = |root: &Fault, other: &Fault| match other.finding.is_decisive() {
            false => !other.backends.is_empty() && other.backends.is_subset(&root.backends),
            true => {
                other.finding.cause == &no_endpoints::CAUSE
                    && root.finding.cause != other.finding.cause
                    && other.services.iter().any(ServiceName::is_the_clusters_dns)
                    && root
                        .trials
                        .iter()
                        .any(|index| self.trials[*index].is_of_dns())
            }
        };
        let roots = Vec::from_iter(self.faults.iter().map(|other| {
            self.faults
                .iter()
                .position(|root| root.finding.is_decisive() && leads_to(root, other))
        }));
        for (index, root) in roots
            .iter()
            .enumerate()
            .filter_map(|(index, root)| Some((index, (*root)?)))
        {
            if let Ok([root, other]) = self.faults.get_disjoint_mut([root, index]) {
                root.services.append(&mut other.services);
                root.clients_on.append(&mut other.clients_on);
                root.trials.append(&mut other.trials);
            }
        }
        let mut roots = roots.into_iter();
        self.faults.retain(|_| roots.next().flatten().is_none());
        self.keys.clear();
    }

    /// For the failures that were not traced: what the policies say, or else the fault of one like it.
    fn presume(&mut self) {
        let explained = self.explained();
        let (mut alike, all) = (HashMap::new(), self.trials);
        for (position, fault) in self
            .faults
            .iter()
            .enumerate()
            .filter(|(_, it)| it.finding.is_decisive())
        {
            let is_a_denial = fault.finding.cause == &network_policy_drop::CAUSE;
            for trial in fault.trials.iter().map(|index| &all[*index]) {
                let services = trial
                    .services
                    .iter()
                    .cloned()
                    .map(Some)
                    .chain(trial.is_of_dns().then_some(None));
                alike.extend(
                    services.map(|service| ((service, is_a_denial.then_some(trial.aim)), position)),
                );
            }
            alike.extend(
                fault
                    .services
                    .iter()
                    .filter(|_| fault.trials.is_empty())
                    .map(|it| ((Some(it.clone()), None), position)),
            );
        }
        for (index, trial) in all.iter().enumerate() {
            if !self.verdicts[index].has_failed || explained.contains(&index) {
                continue;
            }
            let service = trial.services.first().filter(|_| !trial.is_of_dns());
            let like = [None, Some(trial.aim)]
                .into_iter()
                .find_map(|aim| alike.get(&(service.cloned(), aim)));
            let fault = match (self.denial_of(trial), like) {
                (Some(denial), _) => {
                    let seat = service.map_or(Seat::Anywhere, |it| Seat::Service(it.clone(), None));
                    self.fault((denial.cause, seat), denial, None)
                }
                (None, Some(position)) => {
                    self.verdicts[index].is_presumed = true;
                    &mut self.faults[*position]
                }
                (None, None) => continue,
            };
            fault.trials.insert(index);
            fault.services.extend(trial.services.iter().cloned());
        }
    }

    /// If the policies deny its client every backend that it could have gone to.
    fn denial_of(&self, trial: &Trial) -> Option<Finding> {
        let server = trial
            .server
            .filter(|_| trial.result == TrialResult::Failed)?;
        let backends = match self
            .api
            .port(trial.protocol, server, trial.aim == Aim::NodePort)
        {
            Some(port) if !is_direct(trial) => &port.endpoints[..],
            _ => &[server],
        };
        let mut rulings = backends
            .iter()
            .filter_map(|it| self.api.ruling(trial.client(), trial.protocol, *it));
        let first = rulings.next().filter(|ruling| ruling.denies())?;
        rulings
            .all(|ruling| ruling.denies())
            .then(|| network_policy_drop::denial(first))
    }

    fn finish(mut self) -> Faults {
        let is_a_denial = |fault: &Fault| fault.finding.cause == &network_policy_drop::CAUSE;
        let (denials, faults): (Vec<_>, Vec<_>) = std::mem::take(&mut self.faults)
            .into_iter()
            .partition(is_a_denial);
        let denials = Vec::from_iter(denials.into_iter().enumerate().map(|(position, fault)| {
            fault
                .trials
                .iter()
                .for_each(|index| self.verdicts[*index].denial = Some(position));
            self.told(fault).0
        }));
        // Ranking moves a finding, so each carries its position through it.
        let (mut told, mut carried) = (Vec::new(), Vec::new());
        for fault in faults {
            let breadth = (
                fault
                    .trials
                    .iter()
                    .any(|it| self.trials[*it].aim == Aim::Dns),
                fault.services.len(),
            );
            let (finding, trials) = self.told(fault);
            carried.push((breadth, finding.exchange, trials));
            told.push(Finding {
                exchange: Some(told.len()),
                ..finding
            });
        }
        let mut findings = rank(told);
        let carried_by = |finding: &Finding| &carried[finding.exchange.unwrap_or_default()];
        findings.sort_by_key(|it| (!it.is_decisive(), std::cmp::Reverse(carried_by(it).0)));
        for (position, finding) in findings.iter_mut().enumerate() {
            let (_, exchange, trials) = carried_by(finding);
            trials
                .iter()
                .for_each(|index| self.verdicts[*index].findings.push(position));
            finding.exchange = *exchange;
        }
        Faults {
            findings,
            denials,
            journeys: self.journeys,
            verdicts: self.verdicts,
        }
    }

    fn told(&mut self, fault: Fault) -> (Finding, BTreeSet<usize>) {
        let Fault {
            mut finding,
            journey,
            services,
            clients_on,
            mut places,
            trials,
            ..
        } = fault;
        finding.exchange = journey.map(|journey| {
            let is_it = |it: &ExchangeReport| {
                (it.client, it.server, it.started_unix_us)
                    == (journey.client, journey.server, journey.started_unix_us)
            };
            let mut own = trials
                .iter()
                .filter_map(|index| self.verdicts[*index].journey);
            own.find(|at| is_it(&self.journeys[*at]))
                .unwrap_or_else(|| {
                    self.journeys.push(journey);
                    self.journeys.len() - 1
                })
        });
        for index in &trials {
            let verdict = &mut self.verdicts[*index];
            verdict.journey = verdict.journey.or(finding.exchange);
        }
        places.remove(&finding.place.node);
        // Every node refuses an empty Service, and none of them is at fault.
        let is_of_nodes =
            finding.cause.rank != Rank::Service || finding.cause == &service_rules_missing::CAUSE;
        if finding.cause == &no_endpoints::CAUSE && finding.gist.is_some() {
            (finding.place, finding.rule) = Default::default();
        }
        let presumed = trials
            .iter()
            .filter(|index| self.verdicts[**index].is_presumed)
            .count();
        let verb = if finding.cause == &kube_proxy_not_syncing::CAUSE {
            "concerns"
        } else {
            "breaks"
        };
        let more = [
            (is_of_nodes && !places.is_empty())
                .then(|| text!("The same was found on {}.", list(&places))),
            (services.len() > 1).then(|| {
                text!(
                    "It {verb} {}: {}.",
                    count(services.len(), "Service"),
                    list(&services)
                )
            }),
            (presumed > 0).then(|| {
                text!(
                    "Not traced, and put down to this: {} like it.",
                    count(presumed, "more failure")
                )
            }),
        ];
        let finding = Finding {
            service: match services.len() {
                0 => finding.service.clone(),
                many => services.first().filter(|_| many == 1).cloned(),
            },
            services: services.into_iter().collect(),
            clients_on: clients_on.into_iter().collect(),
            ..finding.evidence(more.into_iter().flatten())
        };
        (finding, trials)
    }
}
