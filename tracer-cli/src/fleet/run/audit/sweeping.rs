//! Has the nodes send a sweep, and sorts out which of its failures still stand.

use std::collections::BTreeMap;

use tracer_model::record::{Aim, Sweep, Trial, TrialResult};
use tracer_model::text::{HostName, sorted_set, text};

use super::Audit;
use super::trials::{Attempt, Planned};
use crate::fleet::absence::Absence;
use crate::fleet::intent::{Port, Service};
use crate::fleet::protocol::Task;
use crate::fleet::run::absences::absences;
use crate::fleet::run::dispatcher::Watchers;
use crate::fleet::run::probing::assignments;
use crate::fleet::transport::Transport;
use crate::live::checking::{Allowance, Outcome};

/// All that a node has use for: each probe again from another pod, and some twice more.
const MOST_PER_FIRST_TRY: usize = 4;
/// Each takes a request to the API.
const MAX_BEACONS_CONFIRMED: usize = 128;

impl<T: Transport> Audit<'_, T> {
    pub(super) async fn sweep_and_trace(&mut self, planned: Planned, max_probes: usize) {
        let Planned {
            mut services,
            mut attempts,
            ..
        } = planned;
        let for_traces = max_probes / 4;
        self.sweep(&mut attempts, max_probes - for_traces).await;
        self.forget_what_has_gone(&mut attempts).await;
        self.rule_on_the_trials(&attempts).await;
        let traces = self.trace(&mut attempts, for_traces).await;
        self.forget_what_has_gone(&mut attempts).await;
        let trials = Vec::from_iter(attempts.into_iter().map(|attempt| attempt.trial));
        let failed = trials.iter().filter(|trial| trial.result.is_failure());
        self.record_ports(sorted_set(failed.flat_map(|trial| &trial.services)).into_iter());
        for service in &mut services {
            service.spared.sort();
            service.spared.dedup();
        }
        if self.interrupt.has_come() {
            self.gathered.notes.push(text!(
                "The run was interrupted. This is what it had found by then."
            ));
        }
        self.gathered.facts.sweep = Some(Sweep {
            services,
            trials,
            traces,
        });
    }

    async fn sweep(&mut self, attempts: &mut [Attempt], max_probes: usize) {
        let mut by_node = BTreeMap::<HostName, Vec<&mut Attempt>>::new();
        for attempt in attempts
            .iter_mut()
            .filter(|attempt| attempt.errand.is_some())
        {
            by_node
                .entry(attempt.trial.from.clone())
                .or_default()
                .push(attempt);
        }
        let tries = |own: &Vec<&mut Attempt>| {
            own.iter()
                .flat_map(|it| &it.errand)
                .map(|it| it.tries)
                .sum::<usize>()
        };
        let all_tries: usize = by_node.values().map(tries).sum();
        let orders = by_node.iter().map(|(node, own)| {
            let allowance = Allowance {
                probes: (tries(own) * max_probes / all_tries).min(tries(own) * MOST_PER_FIRST_TRY),
                per_second: self.plan.request.probes_per_second,
            };
            let errands = own.iter().flat_map(|attempt| attempt.errand.clone());
            self.plan
                .order_to(node, Task::Sweep(errands.collect(), allowance))
        });
        let (all, nobody) = (assignments(&self.agents, orders), Watchers::default());
        let answers = self
            .dispatcher
            .ask_for("sweeping from", &all, &nobody, |_, reply| reply.tried)
            .await;
        let failed = absences(&answers)
            .into_iter()
            .filter(|(_, why)| **why != Absence::Interrupted);
        self.gathered
            .notes
            .extend(failed.map(|(node, why)| text!("{node} sent no sweep: {why}.")));
        for (own, outcomes) in by_node.into_values().zip(answers.into_values()) {
            own.into_iter()
                .zip(outcomes.unwrap_or_default())
                .for_each(|(it, outcome)| it.take(outcome));
        }
    }

    /// A pod that ends stops listening at about the time that the API stops listing it.
    async fn forget_what_has_gone(&mut self, attempts: &mut [Attempt]) {
        let mut failed = Vec::from_iter(
            attempts
                .iter_mut()
                .filter(|it| it.trial.result.is_failure()),
        );
        if failed.is_empty() || !self.read_the_api_again().await {
            return;
        }
        self.explain_backends().await;
        let mut beacons = BTreeMap::new();
        for Attempt { trial, beacon, .. } in failed.iter_mut().map(|it| &mut **it) {
            if let Some(pod) = beacon.as_ref().filter(|it| !beacons.contains_key(*it))
                && beacons.len() < MAX_BEACONS_CONFIRMED
            {
                beacons.insert(pod.clone(), self.cluster.has_ended(pod).await);
            }
            let has_gone = match beacon {
                Some(pod) => beacons.get(pod) == Some(&true),
                None => trial.aim != Aim::Dns && !self.is_still_meant_to_work(trial),
            };
            if has_gone {
                trial.result = TrialResult::Outdated;
            }
        }
    }

    fn is_still_meant_to_work(&self, trial: &Trial) -> bool {
        let is_idle = |service: &Service| {
            let empty = &self.gathered.facts.empty;
            let found = empty.binary_search_by(|it| it.service.cmp(&service.name));
            found.is_ok_and(|at| empty[at].vacancy.is_ordinary())
        };
        let mut services = trial
            .services
            .iter()
            .filter_map(|name| self.intent.named(name));
        services.any(|service| {
            !is_idle(service) && service.ports.iter().any(|it| is_tried(service, it, trial))
        })
    }
}

impl Attempt {
    pub(super) fn take(&mut self, outcome: Outcome) {
        if outcome.result != TrialResult::Unsent {
            (self.trial.result, self.trial.pod) = (outcome.result, outcome.pod);
            self.trial.server = outcome.server;
        }
    }
}

pub(super) fn is_tried(service: &Service, port: &Port, trial: &Trial) -> bool {
    let Some(server) = trial.server.filter(|_| port.protocol == trial.protocol) else {
        return false;
    };
    let has_a_backend_there =
        |node: &HostName| port.working().any(|it| it.node.as_ref() == Some(node));
    match trial.aim {
        Aim::Path | Aim::Endpoint => port.working().any(|it| it.address == server),
        Aim::NodePort => port.node_port == Some(server.port()),
        Aim::ClusterIp if service.is_internal_local && !port.backends.is_empty() => {
            port.number == server.port() && has_a_backend_there(&trial.from)
        }
        Aim::ClusterIp | Aim::OuterAddress | Aim::Dns => port.number == server.port(),
    }
}
