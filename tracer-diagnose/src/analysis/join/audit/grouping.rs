//! Which findings are one fault. A node tells each packet's own end, so one dead node or one wrong
//! port comes back as a finding for every address behind it.

use std::collections::HashMap;
use std::net::SocketAddr;

use tracer_model::record::Trial;
use tracer_model::text::{ChainName, HostName, RuleText, ServiceName};

use crate::causes::{mtu_blackhole, network_policy_drop, service_rules_missing};
use crate::evidence::Api;
use crate::finding::{Cause, Finding, Rank, Subject};

pub type Key = (&'static Cause, Seat);

/// Where a fault sits.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Seat {
    Anywhere,
    Rule(ChainName, RuleText),
    /// With the port at its pods, if the fault is in those.
    Service(ServiceName, Option<u16>),
    Node(HostName),
    Subject(Subject),
}

pub struct Grouping<'a> {
    api: &'a Api<'a>,
    /// A trial that went straight to each endpoint.
    endpoints: HashMap<SocketAddr, &'a Trial>,
    /// Whether any trial from one node to another's pods got through.
    pairs: HashMap<(&'a HostName, &'a HostName), bool>,
    /// The same from any node.
    reached: HashMap<&'a HostName, bool>,
}

impl<'a> Grouping<'a> {
    pub fn new(trials: &'a [Trial], api: &'a Api<'a>) -> Self {
        let (endpoints, pairs, reached) = Default::default();
        let mut this = Self {
            api,
            endpoints,
            pairs,
            reached,
        };
        for trial in trials.iter().filter(|trial| trial.is_direct()) {
            this.endpoints
                .extend(trial.server.map(|server| (server, trial)));
            let has_passed = trial.result.is_success();
            if let Some(to) = trial
                .to
                .as_ref()
                .filter(|_| has_passed || trial.result.is_failure())
            {
                *this.pairs.entry((&trial.from, to)).or_default() |= has_passed;
                *this.reached.entry(to).or_default() |= has_passed;
            }
        }
        this
    }

    pub fn node_of(&self, backend: SocketAddr) -> Option<&'a HostName> {
        self.endpoints.get(&backend)?.to.as_ref()
    }

    /// `trial` and `backend` are those of the request that showed it, if any did.
    pub fn key(
        &self,
        finding: &Finding,
        trial: Option<&Trial>,
        backend: Option<SocketAddr>,
    ) -> Key {
        let (cause, subject) = (finding.cause, &finding.subject);
        let backend = backend.or(match subject {
            Subject::Port(endpoint) => Some(*endpoint),
            _ => None,
        });
        let service = trial
            .and_then(|it| it.services.first())
            .or(finding.service.as_ref());
        let seat = match (&finding.rule, service) {
            _ if cause == &mtu_blackhole::CAUSE => Seat::Anywhere,
            (_, Some(service)) if cause == &network_policy_drop::CAUSE => {
                Seat::Service(service.clone(), None)
            }
            _ if *subject == Subject::WholeNode => Seat::Anywhere,
            _ if cause == &service_rules_missing::CAUSE => Seat::Node(finding.place.node.clone()),
            (_, Some(service)) if cause.rank == Rank::Service => {
                Seat::Service(service.clone(), None)
            }
            (Some(rule), _) => Seat::Rule(rule.chain.clone(), rule.text.clone()),
            (_, Some(service)) if cause.rank == Rank::Socket => {
                let first = backend.and_then(|backend| self.first_service_of(backend, trial));
                Seat::Service(
                    first.unwrap_or(service).clone(),
                    backend.map(|it| it.port()),
                )
            }
            _ => (trial.zip(backend))
                .filter(|_| matches!(subject, Subject::Address(_) | Subject::Port(_)))
                .and_then(|(trial, backend)| self.cut_off_end(trial, backend))
                .map_or_else(|| Seat::Subject(subject.clone()), Seat::Node),
        };
        (cause, seat)
    }

    fn first_service_of(
        &self,
        backend: SocketAddr,
        trial: Option<&Trial>,
    ) -> Option<&'a ServiceName> {
        let closed = || Some(&self.api.closed(trial?.protocol, backend)?.service);
        self.endpoints
            .get(&backend)
            .and_then(|it| it.services.first())
            .or_else(closed)
    }

    /// The node at fault, if nothing at all got from the trial's node to the backend's.
    fn cut_off_end(&self, trial: &Trial, backend: SocketAddr) -> Option<HostName> {
        let to = self.node_of(backend)?;
        match (self.reached.get(to)?, self.pairs.get(&(&trial.from, to))) {
            (false, _) => Some(to.clone()),
            (true, Some(false)) => Some(trial.from.clone()),
            (true, _) => None,
        }
    }
}
