//! The probes that each node sends whatever Services there are: to DNS, and to its peers' pods.

use std::collections::HashMap;

use tracer_model::net::Protocol;
use tracer_model::record::Aim;

use super::services::Target;
use super::{Attempt, Planned, Planner};
use crate::live::checking::ErrandKind;

/// Each may go to another replica.
const LOOK_UPS: usize = 4;

impl Planner<'_> {
    pub(super) fn add_look_ups(&self, planned: &mut Planned) {
        for node in &self.ring.nodes {
            let mut attempt = Attempt::new(Aim::Dns, &node.name, Protocol::Udp, ErrandKind::LookUp);
            attempt.errand().tries = LOOK_UPS;
            planned.attempts.push(attempt);
        }
    }

    /// A port that a Service uses is one that the network is meant to carry, so those come first.
    pub(super) fn add_paths(&self, planned: &mut Planned, endpoints: &[Target]) {
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for target in endpoints
            .iter()
            .filter(|it| it.endpoint.protocol == Protocol::Tcp)
        {
            let (address, node) = (target.endpoint.address, target.endpoint.node.as_ref());
            let Some(node) = node.and_then(|name| self.ring.get(name)) else {
                continue;
            };
            let reading = self.readings.get(&node.name);
            let is_closed = reading.is_some_and(|it| {
                it.inspection
                    .closed
                    .iter()
                    .any(|one| one.address == address)
            });
            if !is_closed && !node.addresses.contains(&address.ip()) {
                by_node
                    .entry((&node.name, address.is_ipv4()))
                    .or_default()
                    .push(target);
            }
        }
        for node in &self.ring.nodes {
            let beacons = self
                .readings
                .get(&node.name)
                .into_iter()
                .flat_map(|it| &it.inspection.beacons);
            for ipv4 in [true, false] {
                let beacon = beacons
                    .clone()
                    .find(|(_, address)| address.is_ipv4() == ipv4);
                for (turn, peer) in self.ring.peers(&node.name).into_iter().enumerate() {
                    let attempt = match (by_node.get(&(&node.name, ipv4)), beacon) {
                        (Some(all), _) => {
                            all[turn % all.len()].tried_from(&peer.name, Aim::Path, planned)
                        }
                        (None, Some((pod, address))) => {
                            let (attempt, _) =
                                planned.add(Aim::Path, &peer.name, (Protocol::Tcp, *address));
                            (attempt.trial.to, attempt.beacon) =
                                (Some(node.name.clone()), Some(pod.clone()));
                            attempt.errand().may_be_refused = true;
                            attempt
                        }
                        (None, None) => continue,
                    };
                    attempt.errand().tests_size = true;
                }
            }
        }
    }
}
