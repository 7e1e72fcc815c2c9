//! On a large node a reading leaves out most Services' endpoints. A watch of every Service needs
//! those that are on this node, so now and then it reads them all, to learn whose they are.

use std::net::IpAddr;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;
use tracer_model::netfilter::Interest;
use tracer_model::node::Node;
use tracer_model::text::sorted_set;
use tracer_node::survey::{Focus, Survey};

use super::session::Session;

const MIN_GAP: Duration = Duration::from_secs(60);
/// Reading them takes at most this share of the time.
const SHARE: u32 = 200;

pub enum LocalServices {
    Resting {
        until: Instant,
    },
    Reading {
        since: Instant,
        task: JoinHandle<Option<Vec<IpAddr>>>,
    },
}

impl LocalServices {
    pub fn new() -> Self {
        Self::Resting {
            until: Instant::now(),
        }
    }

    /// Returns their addresses, when it has just read them.
    pub async fn poll(&mut self, session: &Session) -> Option<Vec<IpAddr>> {
        let now = Instant::now();
        match self {
            Self::Resting { until } if now >= *until => {
                let mut ports = session.survey.node.services().ports.iter();
                let focus = Focus {
                    interest: Interest::in_everything(),
                    ..session.focus.clone()
                };
                *self = match ports.any(|port| port.endpoints.is_empty() && port.refusal.is_none())
                {
                    true => Self::Reading {
                        since: now,
                        task: spawn_blocking(move || {
                            Some(with_a_pod_on(&Survey::take(&focus).ok()?.node))
                        }),
                    },
                    false => Self::Resting {
                        until: now + MIN_GAP,
                    },
                };
                None
            }
            Self::Reading { since, task } if task.is_finished() => {
                let (took, addresses) = (since.elapsed(), task.await.ok().flatten());
                *self = Self::Resting {
                    until: now + MIN_GAP.max(took * SHARE),
                };
                addresses
            }
            _ => None,
        }
    }
}

fn with_a_pod_on(node: &Node) -> Vec<IpAddr> {
    let own = sorted_set(node.namespaces().flat_map(|here| here.routable_addresses()));
    let ports = node.services().ports.iter();
    let local = ports.filter(|port| port.endpoints.iter().any(|it| own.contains(&it.ip())));
    Vec::from_iter(sorted_set(local.map(|port| port.address.ip())))
}
