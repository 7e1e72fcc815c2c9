//! Which nodes probe and which watch. Made from the API alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use tracer_model::text::{count, list};

use super::campaign::Limits;
use crate::fleet::api::{Cluster, ClusterNode, Destination, Selection};
use crate::fleet::manifest::Placement;
use crate::fleet::protocol::{Origin, Tracing};
use crate::live::{Effort, ServiceTarget};

/// Enough for a search list, and for the control probes that follow a failure.
const MIN_ALLOWANCE: usize = 20;

pub enum Question {
    Dns(Option<String>),
    Service(ServiceTarget),
}

#[derive(Clone, Copy)]
pub struct Probing {
    pub effort: Effort,
    /// From all nodes together.
    pub max_probes: usize,
}

pub enum Mode {
    Doctor,
    Recall,
    Probe(Question, Origin, Tracing, Probing),
    Watch(Question, Origin, Tracing, Option<Duration>),
}

pub struct Plan {
    pub(super) mode: Mode,
    pub(super) limits: Limits,
    pub(super) nodes: Vec<ClusterNode>,
    /// The nodes that were asked about.
    pub(super) clients: Vec<String>,
    /// The nodes that the packets go to.
    pub(super) witnesses: Vec<String>,
    pub(super) destination: Destination,
    pub(super) notes: Vec<String>,
    is_for_every_node: bool,
    pub(super) pod_ranges: Vec<IpNet>,
    pub(super) id: String,
}

impl Plan {
    pub async fn make(
        cluster: &Cluster,
        mode: Mode,
        selection: &Selection,
        limits: Limits,
    ) -> Result<Self> {
        let (nodes, others): (Vec<_>, Vec<_>) =
            (cluster.nodes().await?.into_iter()).partition(|node| node.is_linux);
        let (question, origin) = match &mode {
            Mode::Probe(question, origin, ..) | Mode::Watch(question, origin, ..) => {
                (Some(question), origin)
            }
            Mode::Doctor | Mode::Recall => (None, &Origin::Anywhere),
        };
        let mut notes = Vec::new();
        let destination = match question {
            // The one Service that a doctor judges. Without the API's word on it, the nodes' stands.
            None if matches!(mode, Mode::Doctor) => Destination {
                local_policy: cluster
                    .dns_destination()
                    .await
                    .ok()
                    .and_then(|it| it.local_policy),
                ..Destination::default()
            },
            None => Destination::default(),
            Some(Question::Service(target)) => cluster.destination(target, &nodes).await?,
            // The nodes know their nameserver without the API.
            Some(Question::Dns(_)) => cluster.dns_destination().await.unwrap_or_else(|error| {
                notes.push(format!("The DNS servers' nodes are not known: {error:#}."));
                Destination::default()
            }),
        };
        let clients = match origin {
            Origin::Pod(pod) => vec![cluster.node_of_pod(pod).await?],
            _ => selection.among(cluster, &nodes).await?,
        };
        let is_for_every_node = selection.is_everything() && !matches!(origin, Origin::Pod(_));
        if is_for_every_node && !others.is_empty() {
            let names = list(others.iter().map(|node| &node.name));
            notes.push(format!("Left out for not running Linux: {names}."));
        }
        notes.extend(shared_pod_range(&nodes));
        let ranges = nodes.iter().flat_map(|node| node.pod_ranges.clone());
        let mut plan = Self {
            pod_ranges: IpNet::aggregate(&ranges.collect()),
            id: format!("{:016x}", fastrand::u64(..)),
            witnesses: Vec::new(),
            mode,
            limits,
            nodes,
            clients,
            destination,
            notes,
            is_for_every_node,
        };
        plan.choose_witnesses();
        plan.check_limits().map(|()| plan)
    }

    /// Where an agent is needed.
    pub fn placement(&self) -> Placement {
        let involved = self.involved().filter(|_| !self.is_for_every_node);
        Placement {
            names: involved.cloned().collect(),
            labels: Vec::new(),
        }
    }

    pub(super) fn involved(&self) -> impl Iterator<Item = &String> {
        BTreeSet::from_iter(self.clients.iter().chain(&self.witnesses)).into_iter()
    }

    /// Witnesses hold their connections throughout, so they may have half.
    fn choose_witnesses(&mut self) {
        let mut backends = BTreeMap::<_, usize>::new();
        for node in self.destination.endpoints.iter().flat_map(|one| &one.node) {
            *backends.entry(node).or_default() += 1;
        }
        backends.extend(
            self.destination
                .entry_node
                .iter()
                .map(|it| (it, usize::MAX)),
        );
        backends.retain(|name, _| self.nodes.iter().any(|node| node.name == **name));
        let mut ranked = Vec::from_iter(backends);
        ranked.sort_by_key(|(_, backends)| std::cmp::Reverse(*backends));
        let room = self.limits.connections / 2;
        if ranked.len() > room && matches!(self.mode, Mode::Probe(..)) {
            self.notes.push(format!(
                "The backends are on {} nodes, and {room} of those were watched, so a packet to \
                 another is followed only until it leaves its node. --max-connections {} takes all.",
                ranked.len(),
                ranked.len() * 2
            ));
            ranked.truncate(room);
        }
        self.witnesses = ranked.into_iter().map(|(name, _)| name.clone()).collect();
    }

    fn check_limits(&self) -> Result<()> {
        let (clients, involved) = (self.clients.len(), self.involved().count());
        match self.mode {
            Mode::Probe(.., probing) => ensure!(
                self.allowance(probing) >= MIN_ALLOWANCE,
                "{} need --max-probes {} or more; raise it, or choose nodes with --selector",
                count(clients, "node"),
                clients * MIN_ALLOWANCE
            ),
            Mode::Watch(..) => ensure!(
                involved <= self.limits.connections,
                "watching {involved} nodes takes a connection to the API server for each; allow \
                 that with --max-connections {involved}, or choose nodes with --selector"
            ),
            Mode::Doctor | Mode::Recall => {}
        }
        Ok(())
    }

    /// Were every probe to land on one backend, it would still get no more than the limit.
    pub(super) fn allowance(&self, probing: Probing) -> usize {
        probing.max_probes / self.clients.len().max(1)
    }
}

/// Only a note: some CNIs ignore these ranges.
fn shared_pod_range(nodes: &[ClusterNode]) -> Option<String> {
    let claims = nodes.iter().flat_map(|node| {
        let ranges = node.pod_ranges.iter();
        ranges.map(move |range| (range.trunc(), &node.name))
    });
    let mut claims = Vec::from_iter(claims);
    claims.sort();
    claims.windows(2).find_map(|pair| {
        let ((outer, one), (inner, other)) = (pair[0], pair[1]);
        let note = || format!("The API gives the pod range {inner} to both {one} and {other}.");
        outer.contains(&inner).then(note)
    })
}
