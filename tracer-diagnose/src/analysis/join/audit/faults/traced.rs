//! The faults that a trace shows.

use super::Inquiry;
use crate::analysis::join::audit::{Sighting, Trace};
use crate::finding::Rank;
use std::collections::HashMap;
use tracer_model::record::{Aim, Trial, TrialResult};
use tracer_model::text::HostName;

/// Past this many, a failing cell shows its fault's journey and not its own.
const MAX_OWN_JOURNEYS: usize = 200;

impl Inquiry<'_> {
    pub(super) fn take(&mut self, trace: Trace) {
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
        let Some(journey) = journey.as_ref().filter(|_| !trial.is_direct()) else {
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
    pub(super) fn take_dns(&mut self, trace: Trace) {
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
}
