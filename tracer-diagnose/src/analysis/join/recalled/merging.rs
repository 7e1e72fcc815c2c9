//! Which of the nodes' incidents are one.

use std::collections::BTreeSet;

use tracer_model::record::Incident;
use tracer_model::text::HostName;

use super::Recalled;

/// Nodes' clocks differ, and so do the moments at which their clients try.
const SLACK_MS: u64 = 15_000;

pub struct Merged {
    /// With the times, the count and the state of them all.
    pub told: Recalled,
    pub nodes: BTreeSet<HostName>,
}

/// The worst first, and then the latest.
pub fn merge(mut all: Vec<Recalled>) -> Vec<Merged> {
    all.sort_by_cached_key(
        |Recalled {
             incident: it,
             finding,
             ..
         }| {
            (
                !it.is_decisive,
                it.state,
                finding.is_none(),
                it.first_unix_ms,
                it.id.clone(),
            )
        },
    );
    all.dedup_by(|one, other| !one.incident.id.is_empty() && one.incident.id == other.incident.id);
    let mut merged = Vec::<Merged>::new();
    for one in all {
        let (incident, rule) = (&one.incident, one.rule());
        let same = merged
            .iter()
            .position(|it| it.told.rule() == rule && is_the_same(&it.told.incident, incident));
        let root = || {
            merged
                .iter()
                .position(|it| explains(&it.told.incident, incident))
        };
        match same.or_else(root) {
            Some(at) => merged[at].take(incident, same.is_some()),
            None => merged.push(Merged {
                nodes: [incident.node.clone()].into(),
                told: one,
            }),
        }
    }
    merged.sort_by_key(
        |Merged {
             told: Recalled { incident: it, .. },
             ..
         }| {
            (
                it.state,
                !it.is_decisive,
                std::cmp::Reverse(it.last_unix_ms),
            )
        },
    );
    merged
}

impl Merged {
    /// Unless they `are_others`, its failures are those that are counted already, seen from their other end.
    fn take(&mut self, other: &Incident, are_others: bool) {
        let own = &mut self.told.incident;
        self.nodes.insert(other.node.clone());
        own.first_unix_ms = own.first_unix_ms.min(other.first_unix_ms);
        own.last_unix_ms = own.last_unix_ms.max(other.last_unix_ms);
        if are_others {
            own.count = own.count.saturating_add(other.count);
            own.state = own.state.min(other.state);
            own.has_more |= other.has_more;
            own.backends.extend(
                other
                    .backends
                    .iter()
                    .filter(|it| !own.backends.contains(it))
                    .copied()
                    .collect::<Vec<_>>(),
            );
        } else {
            // Only a client's node knows which of an endpoint's Services was dialled.
            own.destinations.retain(|it| {
                other
                    .backends
                    .iter()
                    .all(|backend| backend.ip() != it.address)
            });
        }
        let new = other.destinations.iter().filter(|it| !own.has(it));
        own.destinations.extend(new.cloned().collect::<Vec<_>>());
    }
}

fn is_the_same(one: &Incident, other: &Incident) -> bool {
    let overlaps = one.first_unix_ms <= other.last_unix_ms.saturating_add(SLACK_MS)
        && other.first_unix_ms <= one.last_unix_ms.saturating_add(SLACK_MS);
    let shares_one = one.destinations.iter().any(|it| other.has(it));
    (&one.cause, one.is_of_dns) == (&other.cause, other.is_of_dns) && overlaps && shares_one
}

/// A client's node lost sight of requests whose end their backend's node saw.
fn explains(root: &Incident, other: &Incident) -> bool {
    let is_within = root.first_unix_ms <= other.first_unix_ms.saturating_add(SLACK_MS)
        && other.last_unix_ms <= root.last_unix_ms.saturating_add(SLACK_MS);
    let has_its_backends =
        !other.backends.is_empty() && other.backends.iter().all(|it| root.backends.contains(it));
    let is_a_symptom = !other.is_decisive || other.cause == root.cause;
    root.is_decisive && is_a_symptom && root.node != other.node && is_within && has_its_backends
}
