//! Gives each of a sweep's failures its fault, and each fault one finding.

mod by_state;
mod inferred;
mod telling;
mod traced;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;

use tracer_model::record::{Sweep, Trial};
use tracer_model::text::{HostName, ServiceName};

use super::Trace;
use super::grouping::{Grouping, Key};
use crate::evidence::Api;
use crate::finding::Finding;
use crate::report::ExchangeReport;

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
}
