//! Sorts a node's failures into incidents, and tells when each is over.

#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};

use tracer_diagnose::finding::{Confidence, Finding, Subject, Trait};
use tracer_model::net::Protocol;
use tracer_model::record::{Destination, Incident, IncidentState};
use tracer_model::text::RuleText;

/// Below what one conversation with a client may carry.
const MAX_INCIDENTS: usize = 60;
const MAX_DESTINATIONS: usize = 256;
const MAX_BACKENDS: usize = 64;
/// An incident is failing for twice the longest pause between its failures, within these bounds.
const MIN_HOLD_MS: u64 = 10_000;
/// A failure after a longer pause is another incident.
const MAX_HOLD_MS: u64 = 300_000;

/// One request, whether it failed or not.
#[derive(Clone)]
pub struct Attempt {
    pub destination: Destination,
    pub is_of_dns: bool,
    pub is_to_a_service: bool,
    pub protocol: Protocol,
    pub client: IpAddr,
    pub server: SocketAddr,
    pub backend: SocketAddr,
    pub started_unix_ms: u64,
}

#[derive(Default)]
pub struct Incidents {
    tracked: Vec<Tracked>,
    /// Some that ended before this were dropped for room.
    pub forgotten_until_ms: u64,
}

pub struct Tracked {
    pub incident: Incident,
    /// The latest failure. One from before a restart has none.
    pub witness: Option<Attempt>,
    /// The one that does it, if that can be taken away.
    pub rule: Option<RuleText>,
    is_of_the_whole_node: bool,
    confidence: Confidence,
    /// A failure is heard of only after its time-out and a reading of the node.
    heard_ms: u64,
    longest_pause_ms: u64,
    /// When the latest request began that worked for its Service, and the latest just like the witness.
    /// One that works is heard of sooner than an earlier one that times out.
    service_worked_ms: u64,
    same_worked_ms: u64,
    logged: Option<(IncidentState, u64)>,
}

impl Incidents {
    /// Takes up those of a monitor that was restarted.
    pub fn resume(incidents: Vec<Incident>, forgotten_until_ms: u64) -> Self {
        let resumed = |incident: Incident| {
            let (state, last_ms) = (incident.state, incident.last_unix_ms);
            Tracked {
                logged: Some((state, last_ms)),
                ..Tracked::new(incident, last_ms)
            }
        };
        Self {
            tracked: incidents.into_iter().map(resumed).collect(),
            forgotten_until_ms,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Incident> {
        self.tracked.iter().map(|it| &it.incident)
    }

    /// Returns the incident if this failure shows it better than any so far.
    pub fn failed(
        &mut self,
        attempt: Attempt,
        finding: &Finding,
        now_ms: u64,
    ) -> Option<&Incident> {
        let rule = finding
            .rule
            .as_ref()
            .filter(|it| finding.cause.is(Trait::ByARule) && it.position.is_some());
        let (rule, is_of_the_whole_node) = (
            rule.map(|it| &it.text),
            finding.subject == Subject::WholeNode,
        );
        let is_full = self
            .all()
            .filter(|it| it.state != IncidentState::Healed)
            .count()
            >= MAX_INCIDENTS;
        let known = self.tracked.iter().position(|it| {
            let has_it = it.incident.has(&attempt.destination);
            let is_its = match it.rule.as_ref().zip(rule) {
                Some((own, other)) => own == other,
                None => has_it || (it.is_of_the_whole_node && is_of_the_whole_node),
            };
            (&*it.incident.cause, it.incident.is_of_dns) == (finding.cause.id, attempt.is_of_dns)
                && now_ms.saturating_sub(it.heard_ms) <= MAX_HOLD_MS
                && (is_its || is_full)
        });
        let at = known.unwrap_or_else(|| self.open(&attempt, finding, now_ms));
        let tracked = &mut self.tracked[at];
        let is_better = known.is_none()
            || finding.confidence < tracked.confidence
            || (rule.is_some() && tracked.rule.is_none());
        if is_better {
            (tracked.rule, tracked.confidence) = (rule.cloned(), finding.confidence);
            tracked.is_of_the_whole_node = is_of_the_whole_node;
            (tracked.incident.summary, tracked.incident.is_decisive) =
                (finding.summary.clone(), finding.is_decisive());
        }
        tracked.count(attempt, now_ms);
        is_better.then_some(&tracked.incident)
    }

    pub fn worked(&mut self, attempt: &Attempt) {
        for tracked in self
            .tracked
            .iter_mut()
            .filter(|it| it.incident.state != IncidentState::Healed)
        {
            if attempt.is_of_dns != tracked.incident.is_of_dns
                || !tracked.incident.has(&attempt.destination)
            {
                continue;
            }
            let is_the_same = tracked
                .witness
                .as_ref()
                .is_some_and(|failed| failed.is_like(attempt));
            tracked.service_worked_ms = tracked.service_worked_ms.max(attempt.started_unix_ms);
            if is_the_same {
                tracked.same_worked_ms = tracked.same_worked_ms.max(attempt.started_unix_ms);
            }
        }
    }

    /// Returns those that the log should tell of: each change of state, and now and then a long one.
    pub fn review(&mut self, now_ms: u64, is_mended: impl Fn(&Tracked) -> bool) -> Vec<Incident> {
        let mut news = Vec::new();
        for tracked in &mut self.tracked {
            let pause_ms = now_ms.saturating_sub(tracked.heard_ms);
            let hold_ms = (tracked.longest_pause_ms * 2).clamp(MIN_HOLD_MS, MAX_HOLD_MS);
            let last_ms = tracked.incident.last_unix_ms;
            let has_worked = tracked.same_worked_ms > last_ms
                || (tracked.service_worked_ms > last_ms && pause_ms >= MAX_HOLD_MS);
            let state = match tracked.incident.state {
                IncidentState::Healed => IncidentState::Healed,
                _ if pause_ms < hold_ms => IncidentState::Failing,
                _ if has_worked || is_mended(tracked) => IncidentState::Healed,
                _ => IncidentState::Quiet,
            };
            tracked.incident.state = state;
            if tracked
                .logged
                .is_none_or(|(told, at_ms)| told != state || last_ms >= at_ms + MAX_HOLD_MS)
            {
                tracked.logged = Some((state, last_ms));
                news.push(tracked.incident.clone());
            }
        }
        news
    }

    fn open(&mut self, attempt: &Attempt, finding: &Finding, now_ms: u64) -> usize {
        if self.tracked.len() >= MAX_INCIDENTS {
            self.forget_one();
        }
        let incident = Incident {
            id: format!("{:016x}", fastrand::u64(..)).into(),
            node: finding.place.node.clone(),
            cause: finding.cause.id.into(),
            is_of_dns: attempt.is_of_dns,
            first_unix_ms: attempt.started_unix_ms,
            ..Incident::default()
        };
        self.tracked.push(Tracked::new(incident, now_ms));
        self.tracked.len() - 1
    }

    /// A frequent fault must not push a rare one out.
    fn forget_one(&mut self) {
        let alike = |one: &Incident| self.all().filter(|it| it.cause == one.cause).count();
        let least_needed = (self.all().enumerate())
            .max_by_key(|(_, it)| (it.state, alike(it), std::cmp::Reverse(it.last_unix_ms)));
        if let Some((at, _)) = least_needed {
            let forgotten = self.tracked.remove(at).incident;
            self.forgotten_until_ms = self.forgotten_until_ms.max(forgotten.last_unix_ms);
        }
    }
}

impl Attempt {
    /// One that failed before it was given a backend is like one to any.
    fn is_like(&self, other: &Self) -> bool {
        (self.client, self.server) == (other.client, other.server)
            && [self.server, other.backend].contains(&self.backend)
    }
}

impl Tracked {
    fn new(incident: Incident, heard_ms: u64) -> Self {
        Self {
            incident,
            witness: None,
            rule: None,
            is_of_the_whole_node: false,
            confidence: Confidence::Proven,
            heard_ms,
            longest_pause_ms: 0,
            service_worked_ms: 0,
            same_worked_ms: 0,
            logged: None,
        }
    }

    fn count(&mut self, attempt: Attempt, now_ms: u64) {
        let incident = &mut self.incident;
        (incident.state, incident.count) = (IncidentState::Failing, incident.count + 1);
        if !incident.has(&attempt.destination) {
            incident.has_more |= incident.destinations.len() >= MAX_DESTINATIONS;
            incident
                .destinations
                .extend((!incident.has_more).then(|| attempt.destination.clone()));
        }
        if !incident.backends.contains(&attempt.backend) && incident.backends.len() < MAX_BACKENDS {
            incident.backends.push(attempt.backend);
        }
        let pause_ms = now_ms.saturating_sub(std::mem::replace(&mut self.heard_ms, now_ms));
        self.longest_pause_ms = self.longest_pause_ms.max(pause_ms);
        incident.first_unix_ms = incident.first_unix_ms.min(attempt.started_unix_ms);
        if attempt.started_unix_ms >= incident.last_unix_ms {
            incident.last_unix_ms = attempt.started_unix_ms;
            if self
                .witness
                .as_ref()
                .is_some_and(|it| !it.is_like(&attempt))
            {
                self.same_worked_ms = 0;
            }
            self.witness = Some(attempt);
        }
    }
}
