//! `nettrace service`: connects to a Service's ports, and to its endpoints.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{Namespace, NetnsId, Node};
use tracer_model::record::{Effort, Note, Origin, ProbeKind, Query, Question, Role};
use tracer_model::text::text;
use tracer_node::probe::{ProbePlan, Source};
use tracer_node::survey::{Focus, Survey};

use super::prober::Pace;
use super::rounds::describe;
use super::session::Session;
use super::source::{Sources, sources};

/// A Service can have any number of ports, and each brings its own rounds of probes.
const MAX_PORTS: usize = 8;

pub struct ServiceCheck {
    ports: Vec<(Protocol, SocketAddr)>,
    sources: Sources,
    timeout: Duration,
}

impl ServiceCheck {
    pub fn new(
        ports: &[(Protocol, SocketAddr)],
        question: &Question,
        survey: &Survey,
        focus: &Focus,
    ) -> Result<Self> {
        let node = &survey.node;
        let endpoints = ports.iter().flat_map(|(protocol, server)| {
            node.endpoints(*protocol, *server).iter().chain([server])
        });
        let has_the_family = |pod: &Namespace| {
            ports
                .iter()
                .any(|(_, server)| can_reach(node, pod.id, server.ip()))
        };
        // Loopback is each namespace's own, and the node's is the one that the operator means.
        let is_loopback = ports.iter().all(|(_, server)| server.ip().is_loopback());
        let origin = match &question.origin {
            Origin::Anywhere if is_loopback => &Origin::Host,
            named => named,
        };
        let endpoints: Vec<_> = endpoints.copied().collect();
        Ok(Self {
            ports: ports.to_vec(),
            sources: sources(origin, survey, focus, &endpoints, has_the_family)?,
            timeout: question.timeout(),
        })
    }

    pub fn dry_run(&self, node: &Node, effort: Effort) -> Vec<String> {
        self.sources
            .chosen
            .iter()
            .flat_map(|source| describe(effort, node, &self.plans(node, source, effort)))
            .collect()
    }

    pub async fn run(&self, session: &mut Session, effort: Effort) -> Result<()> {
        let is_cut = self.ports.len() > MAX_PORTS && !effort.all_endpoints;
        let cut = is_cut.then(|| {
            text!(
                "Only {MAX_PORTS} of its {} ports were probed; --all-endpoints takes them all.",
                self.ports.len()
            )
        });
        let notes = self
            .sources
            .notes
            .iter()
            .cloned()
            .chain(cut.map(Note::from));
        notes.for_each(|note| session.note(note));
        let check = async |session: &mut Session, source: &Source| {
            let mains = self.plans(&session.survey.node, source, effort);
            let mut seen = session.send(mains.clone(), Pace::UntilFailure).await?;
            session.be_thorough(&mains, effort, &mut seen).await?;
            Ok(seen)
        };
        let baseline = session.survey.node.clone();
        session.with_each_source(&self.sources, check).await?;
        let services: Vec<_> = self.ports.iter().map(|(_, server)| server.ip()).collect();
        session.test_former_endpoints(&baseline, &services).await
    }

    fn plans(&self, node: &Node, source: &Source, effort: Effort) -> Vec<ProbePlan> {
        // Of a dual-stack Service, a single-stack pod uses only its own half.
        let is_reachable = |server: &SocketAddr| can_reach(node, source.netns.id, server.ip());
        let has_any = self.ports.iter().any(|(_, server)| is_reachable(server));
        let plan = |&(protocol, server): &(Protocol, SocketAddr)| {
            let kind = match protocol {
                Protocol::Udp if server.port() == DNS_PORT => ProbeKind::Query(Query {
                    strict: node.dns_service().contains(&server.ip()),
                    ..Query::new(node.default_dns_name(), server.ip())
                }),
                Protocol::Udp => ProbeKind::Datagram,
                _ => ProbeKind::Connection,
            };
            // The source's resolver settings play no part here.
            let source = Source {
                resolv_conf: None,
                ..source.clone()
            };
            ProbePlan {
                role: Role::Main,
                source,
                parent: None,
                kind,
                server,
                timeout: self.timeout,
            }
        };
        let ports = self
            .ports
            .iter()
            .filter(|(_, server)| !has_any || is_reachable(server));
        ports
            .take(if effort.all_endpoints {
                usize::MAX
            } else {
                MAX_PORTS
            })
            .map(plan)
            .collect()
    }
}

fn can_reach(node: &Node, netns: NetnsId, server: IpAddr) -> bool {
    let mut addresses = node
        .namespace(netns)
        .into_iter()
        .flat_map(Namespace::routable_addresses);
    addresses.any(|own| own.is_ipv4() == server.is_ipv4())
}
