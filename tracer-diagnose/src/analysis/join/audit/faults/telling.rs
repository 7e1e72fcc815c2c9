//! Makes a finding of each fault, the worst first.

use super::{Fault, Faults, Inquiry};
use crate::causes::{
    kube_proxy_not_syncing, network_policy_drop, no_endpoints, service_rules_missing,
};
use crate::finding::{Finding, Rank};
use crate::ranking::rank;
use crate::report::ExchangeReport;
use std::collections::BTreeSet;
use tracer_model::record::{Aim, Trial};
use tracer_model::text::{count, list, sorted_set, text};

impl Inquiry<'_> {
    pub(super) fn finish(mut self) -> Faults {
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
        let all = self.trials;
        let own = || trials.iter().map(|index| &all[*index]);
        let cut_off = sorted_set(
            own()
                .filter(|it| it.aim == Aim::Path && finding.cause.rank != Rank::Socket)
                .flat_map(|it| &it.to),
        );
        let is_from_outside = |it: &Trial| matches!(it.aim, Aim::NodePort | Aim::OuterAddress);
        if !trials.is_empty() && own().all(is_from_outside) {
            let entrances = list(sorted_set(own().filter_map(|it| it.server)));
            finding.gist = Some(text!("it works inside the cluster, and not at {entrances}"));
        }
        let more = [
            (!cut_off.is_empty())
                .then(|| text!("It is on the paths to the pods of {}.", list(cut_off))),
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
