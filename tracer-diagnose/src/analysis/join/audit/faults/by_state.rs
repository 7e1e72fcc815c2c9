//! The faults that the API and the nodes' state show, unless a probe has disproved them.

use super::Inquiry;
use crate::finding::{Rank, Subject};
use crate::ranking::examine_the_cluster;
use std::collections::HashSet;
use tracer_model::record::{Aim, Difference, TrialResult};
use tracer_model::text::HostName;

impl Inquiry<'_> {
    pub(super) fn take_the_apis_word(&mut self, is_of_all: bool) {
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
                (None, _) if self.has_caught_up(&finding.place.node) => true,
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

    /// A Service of which the node had nothing has since worked from there.
    fn has_caught_up(&self, node: &HostName) -> bool {
        let lags = self.api.behind(node).into_iter().flat_map(|it| &it.lags);
        let missing = lags.filter(|lag| lag.difference == Difference::MissingPort);
        let missing = Vec::from_iter(missing.map(|lag| (lag.protocol, Some(lag.address))));
        let own = self
            .trials
            .iter()
            .filter(|it| it.from == *node && missing.contains(&(it.protocol, it.server)));
        let mut results = own
            .map(|it| it.result)
            .filter(|it| *it != TrialResult::Unsent)
            .peekable();
        results.peek().is_some() && results.all(TrialResult::is_success)
    }
}
