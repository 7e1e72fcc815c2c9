//! Failures that say nothing about the node: those of a pod that ended or is isolated on purpose,
//! and those at an endpoint that has been removed.
//!
//! Isolation takes many forms, so it is told by experiment: the pod never gets through, and a pod
//! that is wired like it always does. Only a declared one is taken at its word.

use tracer_model::node::{MissingWiring, Node};
use tracer_model::record::{LossKind, Role};
use tracer_model::text::{HostName, Text, text};

use super::first;
use crate::evidence::Case;
use crate::finding::shell::{command, words};
use crate::finding::{Finding, Isolation, Trait};
use crate::journey::{Exchange, Outcome};

/// A source whose probes do not count.
pub struct SetAside {
    pub source: HostName,
    pub note: Option<Text>,
    pub finding: Option<Finding>,
}

impl Case<'_> {
    /// A direct probe, to an endpoint that its Service has since let go.
    pub fn was_to_a_removed_endpoint(&self) -> bool {
        let exchange = self.exchange;
        let has_replaced_it = |main: &Exchange| {
            let endpoints = |node: &Node| node.endpoints(main.protocol, main.server).to_vec();
            let now = endpoints(self.node);
            main.protocol == exchange.protocol && !now.is_empty() && now != endpoints(self.baseline)
        };
        let is_still_listed = |main: &Exchange| {
            let endpoints = self.node.endpoints(exchange.protocol, main.server);
            endpoints.contains(&exchange.server)
        };
        exchange.role() == Some(Role::Endpoint)
            && self.with_role(Role::Main).any(has_replaced_it)
            && !self.with_role(Role::Main).any(is_still_listed)
    }

    /// `finding` is this case's own.
    pub fn isolation(&self, finding: &Finding) -> Option<Isolation> {
        let (pod, cause) = (self.client_pod()?, finding.cause);
        let is_an_accident = self.fate.outcome == Outcome::Misaddressed
            || self.lost_to(LossKind::OtherHost)
            || self.node.missing_wiring(pod) == Some(MissingWiring::WayIn);
        let is_conceivable = cause.is_any(&[Trait::MayBeDeliberate, Trait::Unexplained]);
        (cause
            .checks
            .isolation
            .and_then(|check| check(self, finding)))
        .or(is_conceivable.then_some(Isolation::Conceivable))
        .filter(|isolation| *isolation != Isolation::Conceivable || !is_an_accident)
    }

    fn was_picked(&self) -> bool {
        let probe = self.exchange.probe.as_ref();
        probe.is_some_and(|probe| probe.picked)
    }

    /// This pod never got through to the backend, and one that is wired like it never failed to.
    fn is_alone_in_failing(&self) -> bool {
        let (failure, backend) = (self.exchange, self.exchange.backend());
        let is_alike = |other: &&Exchange| {
            other.probe.is_some()
                && other.protocol == failure.protocol
                && [other.server, other.backend()].contains(&backend)
        };
        let tries_of = |origin| {
            let tries = self.others.iter().filter(is_alike);
            tries.filter(move |other| other.origin == origin)
        };
        let wiring = |exchange: &Exchange| exchange.origin.map(|pod| self.node.wiring_of(pod));
        let mut comparisons = self.with_role(Role::Comparison).filter(is_alike);
        !tries_of(failure.origin).any(|own| self.succeeded(own))
            && comparisons.any(|other| {
                wiring(other) == wiring(failure)
                    && tries_of(other.origin).all(|theirs| self.succeeded(theirs))
            })
    }
}

/// `failures` are the run's explained ones, those through the Service first.
pub fn sources(failures: &[(&Case, Finding)], all: &[Case]) -> Vec<SetAside> {
    let is_declared = |(case, finding): &(&Case, Finding)| {
        case.isolation(finding) == Some(Isolation::Declared) || case.has_lost_its_client()
    };
    // Where a policy denies every pod that was tried, that is the answer.
    let has_an_ordinary_client = all.iter().any(|main| {
        let is_its = |(case, _): &&(&Case, Finding)| case.exchange.origin == main.exchange.origin;
        main.exchange.role() == Some(Role::Main) && !failures.iter().filter(is_its).any(is_declared)
    });
    let mut set_aside = Vec::<SetAside>::new();
    for (case, finding) in failures {
        let source = case.client_name();
        if set_aside.iter().any(|known| known.source == source) {
            continue;
        }
        let is_isolated = || match case.isolation(finding) {
            Some(Isolation::Declared) => has_an_ordinary_client,
            Some(_) => case.is_alone_in_failing(),
            None => false,
        };
        let (note, finding) = match (first(|checks| checks.source?(case)), case.was_picked()) {
            (Some(_), true) => (
                Some(text!(
                    "{source} ended during the run, so its probes do not count."
                )),
                None,
            ),
            (ended @ Some(_), false) => (None, ended),
            (None, true) if is_isolated() => (Some(isolated(&source, finding)), None),
            _ => continue,
        };
        set_aside.push(SetAside {
            source,
            note,
            finding,
        });
    }
    set_aside
}

fn isolated(pod: &HostName, finding: &Finding) -> Text {
    let option = command(&words!["--pod", pod]).unwrap_or_else(|| text!("--pod"));
    text!(
        "{pod} is cut off where other pods are not, perhaps on purpose. {} Another pod was used; `{option}` diagnoses this one.",
        finding.summary
    )
}
