//! Traces a sweep's failures, many in one run. A trace costs the nodes far more than a probe does,
//! so where very many fail only enough of them are traced to tell their faults apart.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;

use tracer_model::net::Protocol;
use tracer_model::record::{Aim, Endpoint, Method, Question, Topic, Trial, TrialResult};
use tracer_model::text::{HostName, Id, sorted_set};

use super::Audit;
use super::trials::Attempt;
use crate::fleet::protocol::{Order, Task, Tracing};
use crate::fleet::run::plan::new_run;
use crate::fleet::run::probing::probe;
use crate::fleet::transport::Transport;
use crate::live::checking::Errand;

const MAX_ROUNDS: usize = 4;
const MAX_CLIENTS: usize = 32;
const MAX_PER_CLIENT: usize = 128;
/// Of the failures that would tell nothing new, a few are traced for their journeys.
const SPARE_PER_CLIENT: usize = 24;
const MAX_DNS_CLIENTS: usize = 8;
/// Of one Service, probed in one way.
const NEEDED_OF_A_KIND: usize = 2;
/// A receiver traces the rules for all traffic on the ports that it watches. With more ports than
/// one Service may have, it matches them instead.
const MAX_PORTS_TRACED_IN_FULL: usize = 8;
const MAX_PROBES_PER_TRIAL: usize = 16;
const PROBES_FOR_CONTROLS: usize = 100;

#[derive(Default)]
struct Round {
    /// The positions of each client's attempts.
    clients: BTreeMap<HostName, Vec<usize>>,
    receivers: BTreeMap<HostName, BTreeSet<(Protocol, SocketAddr)>>,
}

impl<T: Transport> Audit<'_, T> {
    /// Returns the runs that it made.
    pub(super) async fn trace(
        &mut self,
        attempts: &mut [Attempt],
        mut probes_left: usize,
    ) -> Vec<Id> {
        let (mut runs, rounds) = (Vec::new(), self.rounds(attempts));
        let of_dns = attempts
            .iter()
            .map(|it| &it.trial)
            .filter(|it| it.is_of_dns() && it.result.is_failure());
        let mut dns_clients = Vec::from_iter(sorted_set(of_dns.map(|it| it.from.clone())));
        dns_clients.truncate(MAX_DNS_CLIENTS);
        let has_dns_failed = !dns_clients.is_empty();
        let mut steps = rounds.len() + usize::from(has_dns_failed);
        for round in has_dns_failed
            .then_some(None)
            .into_iter()
            .chain(rounds.iter().map(Some))
        {
            if self.interrupt.has_come() {
                break;
            }
            let share = probes_left / steps;
            (probes_left, steps) = (probes_left - share, steps - 1);
            let question = Question {
                topic: Topic::default(),
                origin: Default::default(),
                fleet_run: Some(runs.push_mut(new_run()).clone()),
                ..self.plan.request.question.clone()
            };
            self.dispatcher.round.set(runs.len());
            match round {
                None => self.trace_dns(&dns_clients, &question, share).await,
                Some(round) => self.trace_round(round, attempts, &question, share).await,
            }
        }
        runs
    }

    /// Just as `fleet dns` would.
    async fn trace_dns(&mut self, clients: &[HostName], question: &Question, probes: usize) {
        let plan = self.plan;
        let receivers = plan
            .receivers
            .iter()
            .map(|node| plan.receivers_order(node, question));
        let orders = clients.iter().map(|node| Order {
            max_probes: probes / clients.len(),
            ..plan.order(node, question.clone())
        });
        let replies = probe(self.dispatcher, &mut self.agents, receivers, orders).await;
        self.gathered.add_captures(replies);
    }

    async fn trace_round(
        &mut self,
        round: &Round,
        attempts: &mut [Attempt],
        like: &Question,
        probes: usize,
    ) {
        let plan = self.plan;
        let about = |ports, method| Question {
            topic: Topic::Service {
                name: None,
                ports,
                dialled: None,
            },
            method,
            ..like.clone()
        };
        let receivers = round.receivers.iter().map(|(node, ports)| {
            let is_light =
                sorted_set(ports.iter().map(|(_, it)| it.port())).len() > MAX_PORTS_TRACED_IN_FULL;
            Order {
                question: about(ports.iter().copied().collect(), Method::Watch),
                tracing: Tracing {
                    is_light,
                    read_only: is_light || plan.request.tracing.read_only,
                    functions: plan.request.tracing.functions.clone(),
                },
                ..plan.order_to(node, Task::Answer)
            }
        });
        let all: usize = round.clients.values().map(Vec::len).sum();
        let clients = round.clients.iter().map(|(node, own)| {
            let own = own.iter().map(|index| &attempts[*index]);
            let servers = own
                .clone()
                .filter_map(|it| Some((it.trial.protocol, it.trial.server?)));
            let errands = own.clone().map(|Attempt { trial, errand, .. }| Errand {
                pod: trial.pod.clone(),
                tests_size: trial.result == TrialResult::TooLarge,
                ..errand.clone().unwrap_or_default()
            });
            Order {
                question: about(servers.collect(), like.method),
                max_probes: (probes * own.len() / all)
                    .min(own.len() * MAX_PROBES_PER_TRIAL + PROBES_FOR_CONTROLS),
                ..plan.order_to(node, Task::Retrace(errands.collect()))
            }
        });
        let mut replies = probe(self.dispatcher, &mut self.agents, receivers, clients).await;
        for (own, reply) in round.clients.values().zip(replies.answers.values_mut()) {
            let outcomes = reply
                .iter_mut()
                .flat_map(|reply| std::mem::take(&mut reply.tried));
            own.iter()
                .zip(outcomes)
                .for_each(|(index, outcome)| attempts[*index].take(outcome));
        }
        self.gathered.add_captures(replies);
    }

    fn rounds(&self, attempts: &[Attempt]) -> Vec<Round> {
        let room = self.plan.limits.connections / 2;
        let (needed, spare) = self.by_need(attempts);
        let mut rounds = Vec::<Round>::new();
        let wanted = (needed.into_iter().map(|it| (it, true)))
            .chain(spare.into_iter().map(|it| (it, false)));
        for (index, is_needed) in wanted {
            let trial = &attempts[index].trial;
            let (most, rounds_allowed) = if is_needed {
                (MAX_PER_CLIENT, MAX_ROUNDS)
            } else {
                (SPARE_PER_CLIENT, 1)
            };
            let fits = |round: &Round| {
                let has_room = match round.clients.get(&trial.from) {
                    Some(own) => own.len() < most,
                    None => round.clients.len() < MAX_CLIENTS,
                };
                has_room
                    && trial
                        .to
                        .as_ref()
                        .is_none_or(|to| round.has_room_for(to, room))
            };
            let round = match rounds.iter().take(rounds_allowed).position(fits) {
                Some(at) => &mut rounds[at],
                None if rounds.len() < rounds_allowed => rounds.push_mut(Round::default()),
                None => continue,
            };
            round
                .clients
                .entry(trial.from.clone())
                .or_default()
                .push(index);
            let dialled = trial.to.iter().zip(trial.server);
            let backends = self
                .backends_of(trial)
                .filter_map(|it| Some((it.node.as_ref()?, it.address)));
            for (node, address) in dialled.chain(backends) {
                let is_elsewhere = *node != trial.from || trial.aim == Aim::NodePort;
                if is_elsewhere && self.plan.node(node).is_some() && round.has_room_for(node, room)
                {
                    round
                        .receivers
                        .entry(node.clone())
                        .or_default()
                        .insert((trial.protocol, address));
                }
            }
        }
        rounds
    }

    /// The positions of the failures that may each show a new fault, and of the others.
    fn by_need(&self, attempts: &[Attempt]) -> (Vec<usize>, Vec<usize>) {
        let trials = attempts.iter().map(|attempt| &attempt.trial).enumerate();
        let failed = trials.filter(|(_, trial)| trial.result.is_failure() && !trial.is_of_dns());

        let rulings = self
            .gathered
            .facts
            .rulings
            .iter()
            .filter(|ruling| ruling.denies());
        let denied = HashSet::<_>::from_iter(rulings.map(|it| (&it.client, it.backend)));
        let is_denied = |trial: &Trial| {
            let mut backends = self.backends_of(trial).peekable();
            backends.peek().is_some()
                && backends.all(|it| denied.contains(&(trial.client(), it.address)))
        };
        let direct = failed
            .clone()
            .filter(|(_, trial)| trial.is_direct() && !is_denied(trial));
        let with_a_bad_endpoint = HashSet::<_>::from_iter(direct.flat_map(|(_, it)| &it.services));
        let mut taken = HashMap::<_, usize>::new();
        let (needed, spare): (Vec<_>, Vec<_>) = failed.partition(|(_, trial)| {
            let follows = !trial.is_direct()
                && trial
                    .services
                    .iter()
                    .any(|it| with_a_bad_endpoint.contains(it));
            if follows || is_denied(trial) {
                return false;
            }
            let so_far = taken
                .entry((trial.aim, trial.services.first()))
                .or_default();
            *so_far += 1;
            *so_far <= NEEDED_OF_A_KIND || trial.aim == Aim::Path
        });
        [needed, spare]
            .map(|all| all.into_iter().map(|(index, _)| index).collect())
            .into()
    }

    /// Those that the trial may have gone to, as far as they are worth watching or ruling on.
    pub(super) fn backends_of<'s>(
        &'s self,
        trial: &'s Trial,
    ) -> impl Iterator<Item = &'s Endpoint> {
        const MAX_BACKENDS: usize = 16;
        let named = trial.services.first().or(self
            .plan
            .destination
            .service
            .as_ref()
            .filter(|_| trial.aim == Aim::Dns));
        let ports = named
            .and_then(|name| self.intent.named(name))
            .into_iter()
            .flat_map(move |service| {
                service
                    .ports
                    .iter()
                    .filter(move |port| super::sweeping::is_tried(service, port, trial))
            });
        let backends = ports
            .flat_map(|port| &port.backends)
            .map(|backend| &backend.endpoint);
        let is_possible = move |endpoint: &&Endpoint| {
            trial.server.is_some_and(|server| match trial.aim {
                Aim::Path | Aim::Endpoint => endpoint.address == server,
                _ => endpoint.address.is_ipv4() == server.is_ipv4(),
            })
        };
        backends.filter(is_possible).take(MAX_BACKENDS)
    }
}

impl Round {
    fn has_room_for(&self, receiver: &HostName, room: usize) -> bool {
        self.receivers.len() < room || self.receivers.contains_key(receiver)
    }
}
