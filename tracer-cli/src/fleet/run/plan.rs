//! Which nodes probe and which watch. Made from the API alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use tracer_model::record::{Method, Origin, Question, Topic};
use tracer_model::text::{HostName, Id, Quote, Text, count, list, text};

use super::dispatcher::Limits;
use crate::fleet::api::{Cluster, ClusterNode, Destination, Selection};
use crate::fleet::manifest::Placement;
use crate::fleet::protocol::Tracing;
use crate::live::ServiceTarget;

/// Enough for a search list, and for the control probes that follow a failure.
const MIN_PROBES_PER_NODE: usize = 20;

/// The question, with the options that only a fleet has.
#[derive(Default)]
pub struct Request {
    pub question: Question,
    /// As typed. The API turns it into the question's topic.
    pub target: Option<ServiceTarget>,
    pub tracing: Tracing,
    /// From all nodes together.
    pub max_probes: usize,
    /// Of a watch.
    pub duration: Option<Duration>,
    /// Of `--recent`: how far back to look.
    pub since: Option<Duration>,
    /// Of `check`: those whose Services count, or none for all.
    pub namespaces: Vec<String>,
    /// Of a sweep, on each node.
    pub probes_per_second: u32,
}

impl Request {
    /// For a command that sends nothing, and so has none of those options.
    pub fn plain(topic: Topic, method: Method) -> Self {
        Self {
            question: Question {
                topic,
                method,
                ..Question::default()
            },
            ..Self::default()
        }
    }
}

pub struct Plan {
    pub(super) request: Request,
    pub(super) limits: Limits,
    pub(super) nodes: Vec<ClusterNode>,
    /// The nodes that were asked about.
    pub(super) clients: Vec<HostName>,
    /// The pod that each of those probes from, if the operator named any.
    pub(super) pods: BTreeMap<HostName, HostName>,
    /// The nodes that the packets go to, which watch them arrive.
    pub(super) receivers: Vec<HostName>,
    pub(super) destination: Destination,
    pub(super) notes: Vec<Text>,
    is_for_every_node: bool,
    pub(super) pod_ranges: Vec<IpNet>,
}

impl Plan {
    pub async fn make(
        cluster: &Cluster,
        mut request: Request,
        selection: &Selection,
        connections: Option<usize>,
        deadline: Duration,
    ) -> Result<Self> {
        let (mut nodes, others): (Vec<_>, Vec<_>) =
            (cluster.nodes().await?.into_iter()).partition(|node| node.is_linux);
        nodes.sort_by(|one, other| one.name.cmp(&other.name));
        let (question, mut notes) = (&mut request.question, Vec::new());
        let pods = match &question.origin {
            Origin::Pod(typed) => cluster.pods_by_node(typed).await?,
            _ => BTreeMap::new(),
        };
        let namespace = pods.values().next().and_then(|pod| pod.split_once('/'));
        let destination = match &request.target {
            Some(target) => {
                let namespace = namespace.map(|(namespace, _)| namespace);
                let mut found = cluster.destination(target, namespace, &nodes).await?;
                let dialled = found.dialled.take().filter(|_| question.sends_probes());
                ensure!(
                    dialled.is_some() || !found.ports.is_empty(),
                    "that is no Service with addresses to watch; give an address and a port"
                );
                if dialled
                    .as_ref()
                    .is_some_and(|dialled| dialled.name().is_some())
                {
                    found.dns_endpoints = cluster
                        .dns_destination()
                        .await
                        .unwrap_or_default()
                        .endpoints;
                }
                let (name, ports) = (found.service.clone(), found.ports.clone());
                question.topic = Topic::Service {
                    name,
                    ports,
                    dialled,
                };
                found
            }
            None if question.method == Method::Recall || question.is_about_all_traffic() => {
                Destination::default()
            }
            // The one Service that a doctor judges. Without the API's word on it, the nodes' stands.
            None if question.is_about_the_node() => Destination {
                local_policy: cluster
                    .dns_destination()
                    .await
                    .ok()
                    .and_then(|it| it.local_policy),
                ..Destination::default()
            },
            // The nodes know their nameserver without the API.
            None => cluster.dns_destination().await.unwrap_or_else(|error| {
                notes.push(text!(
                    "The DNS servers' nodes are not known: {}.",
                    Quote::of(error)
                ));
                Destination::default()
            }),
        };
        // Watches alone start and end at different moments, so they promise nothing.
        question.fleet_run = question.sends_probes().then(new_run);
        let (clients, is_for_every_node): (Vec<_>, _) = match &question.origin {
            Origin::Pod(_) => (pods.keys().cloned().collect(), false),
            _ => (
                selection.among(cluster, &nodes).await?,
                selection.is_everything(),
            ),
        };
        if is_for_every_node && !others.is_empty() {
            let names = list(others.iter().map(|node| &node.name));
            notes.push(text!("Left out for not running Linux: {names}."));
        }
        notes.extend(shared_pod_range(&nodes));
        let ranges = nodes.iter().flat_map(|node| node.pod_ranges.clone());
        let connections =
            connections.unwrap_or_else(|| usual_connections(&request.question, clients.len()));
        let limits = Limits {
            connections,
            deadline,
        };
        let mut plan = Self {
            pod_ranges: IpNet::aggregate(&ranges.collect()),
            receivers: Vec::new(),
            request,
            limits,
            nodes,
            clients,
            pods,
            destination,
            notes,
            is_for_every_node,
        };
        if plan.request.question.method != Method::Recall {
            plan.choose_receivers();
        }
        plan.check_limits().map(|()| plan)
    }

    /// Where an agent is needed.
    pub fn placement(&self) -> Placement {
        let involved = self.involved().filter(|_| !self.is_for_every_node);
        Placement {
            names: involved.map(HostName::to_string).collect(),
            labels: Vec::new(),
        }
    }

    pub(super) fn involved(&self) -> impl Iterator<Item = &HostName> {
        BTreeSet::from_iter(self.clients.iter().chain(&self.receivers)).into_iter()
    }

    /// They hold their connections throughout, so they may have half.
    fn choose_receivers(&mut self) {
        let mut backends = BTreeMap::<_, usize>::new();
        for node in self.destination.all_endpoints().flat_map(|one| &one.node) {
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
        if ranked.len() > room && self.request.question.sends_probes() {
            self.notes.push(text!(
                "The backends are on {} nodes, and {room} of those were watched, so a packet to \
                 another is followed only until it leaves its node. --max-connections {} takes all.",
                ranked.len(),
                ranked.len() * 2
            ));
            ranked.truncate(room);
        }
        self.receivers = ranked.into_iter().map(|(name, _)| name.clone()).collect();
    }

    fn check_limits(&self) -> Result<()> {
        let (clients, involved) = (self.clients.len(), self.involved().count());
        let question = &self.request.question;
        ensure!(
            !question.sends_probes() || self.probes_per_node() >= MIN_PROBES_PER_NODE,
            "{} need --max-probes {} or more; raise it, or choose nodes with --selector",
            count(clients, "node"),
            clients * MIN_PROBES_PER_NODE
        );
        ensure!(
            !question.is_a_watch() || involved <= self.limits.connections,
            "watching {involved} nodes takes a connection to the API server for each; allow \
             that with --max-connections {involved}, or choose nodes with --selector"
        );
        Ok(())
    }

    /// Were every probe to land on one backend, it would still get no more than the limit.
    pub(super) fn probes_per_node(&self) -> usize {
        (self.request.max_probes - self.probes_from_outside()) / self.clients.len().max(1)
    }

    /// Those for a Service's NodePorts and outer addresses, which a pod that was named has no use for.
    pub(super) fn probes_from_outside(&self) -> usize {
        let Request {
            question,
            max_probes,
            ..
        } = &self.request;
        let spare = max_probes.saturating_sub(self.clients.len() * MIN_PROBES_PER_NODE);
        let is_wanted =
            self.destination.has_outer_addresses && !matches!(question.origin, Origin::Pod(_));
        if is_wanted {
            spare.min(max_probes / 10)
        } else {
            0
        }
    }

    pub(super) fn node(&self, name: &HostName) -> Option<&ClusterNode> {
        let found = self.nodes.binary_search_by(|node| node.name.cmp(name));
        Some(&self.nodes[found.ok()?])
    }
}

/// In a check, a node holds its connection for as long as it reads its rules. With a fixed number,
/// the time would grow as nodes times Services.
fn usual_connections(question: &Question, nodes: usize) -> usize {
    match question.topic == Topic::Cluster && question.sends_probes() {
        true => nodes.div_ceil(4).clamp(64, 256),
        false => 64,
    }
}

pub(super) fn new_run() -> Id {
    format!("{:016x}", fastrand::u64(..)).into()
}

/// Only a note: some CNIs ignore these ranges.
fn shared_pod_range(nodes: &[ClusterNode]) -> Option<Text> {
    let claims = nodes.iter().flat_map(|node| {
        let ranges = node.pod_ranges.iter();
        ranges.map(move |range| (range.trunc(), &node.name))
    });
    let mut claims = Vec::from_iter(claims);
    claims.sort();
    claims.windows(2).find_map(|pair| {
        let ((outer, one), (inner, other)) = (pair[0], pair[1]);
        let note = || text!("The API gives the pod range {inner} to both {one} and {other}.");
        outer.contains(&inner).then(note)
    })
}
