//! Which faults follow from others, and which the failures that were not traced belong to.

use super::{Fault, Inquiry};
use crate::analysis::join::audit::grouping::Seat;
use crate::causes::{network_policy_drop, no_endpoints};
use crate::finding::{Finding, Subject};
use std::collections::HashMap;
use tracer_model::record::{Aim, Trial, TrialResult};
use tracer_model::text::ServiceName;

impl Inquiry<'_> {
    /// Where sight of a packet was lost on its way to a backend that is known to be cut off, an
    /// empty DNS Service whose reason is known, and a part of what a whole node lacks.
    pub(super) fn fold_in_what_follows(&mut self) {
        let leads_to = |root: &Fault, other: &Fault| match other.finding.is_decisive() {
            false => !other.backends.is_empty() && other.backends.is_subset(&root.backends),
            true if other.finding.cause == root.finding.cause => {
                let is_of_whole_nodes = |it: &Fault| it.finding.subject == Subject::WholeNode;
                is_of_whole_nodes(root)
                    && !is_of_whole_nodes(other)
                    && other.places.is_subset(&root.places)
            }
            true => {
                other.finding.cause == &no_endpoints::CAUSE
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
    pub(super) fn presume(&mut self) {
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
            Some(port) if !trial.is_direct() => &port.endpoints[..],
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
}
