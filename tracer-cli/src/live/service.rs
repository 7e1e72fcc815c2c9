//! `nettrace service`: connects to a Service's ports, and to its endpoints.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{Namespace, NetnsId, Node};
use tracer_model::record::{Query, Response, Role, Target};
use tracer_node::probe::{Opened, Plan, Source};
use tracer_node::survey::{Focus, Survey};

use super::prober::Pace;
use super::rounds::Effort;
use super::session::Session;
use super::source::{Sources, Start};
use super::target::{Host, Resolved, ServiceTarget};

/// A Service can have any number of ports, and each brings its own rounds of probes.
const MAX_PORTS: usize = 8;

pub struct ServiceCheck {
    pub label: String,
    ports: Vec<(Protocol, SocketAddr)>,
    notes: Vec<String>,
    sources: Sources,
    timeout: Duration,
}

impl ServiceCheck {
    pub fn new(
        target: &ServiceTarget,
        start: &Start,
        survey: &Survey,
        focus: &Focus,
        timeout: Duration,
    ) -> Result<Self> {
        let Resolved { ports, note } = target.resolve(&survey.node)?;
        Ok(Self {
            notes: note.into_iter().collect(),
            ..Self::of_ports(ports, start, survey, focus, timeout)?
        })
    }

    pub fn of_ports(
        ports: Vec<(Protocol, SocketAddr)>,
        start: &Start,
        survey: &Survey,
        focus: &Focus,
        timeout: Duration,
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
        let start = if is_loopback && matches!(start, Start::Anywhere) {
            &Start::Host
        } else {
            start
        };
        let sources = start.sources(
            survey,
            focus,
            &endpoints.copied().collect::<Vec<_>>(),
            has_the_family,
        )?;
        Ok(Self {
            label: label(node, &ports),
            ports,
            notes: Vec::new(),
            sources,
            timeout,
        })
    }

    /// IPVS and eBPF datapaths keep no names, so DNS has to give the address.
    pub async fn look_up(
        target: &ServiceTarget,
        start: &Start,
        survey: &Survey,
        focus: &Focus,
        timeout: Duration,
    ) -> Option<ServiceTarget> {
        let (Host::Service(name), node) = (&target.host, &survey.node) else {
            return None;
        };
        let (namespace, name) = name
            .split_once('/')
            .filter(|_| node.services().ports.iter().all(|port| port.name.is_none()))?;
        let source = start
            .sources(survey, focus, &[], |_| true)
            .ok()?
            .chosen
            .into_iter()
            .next()?;
        let server = node
            .dns_service()
            .into_iter()
            .chain(node.pods_nameservers())
            .next()?;
        let query = Query {
            name: format!("{name}.{namespace}.svc.{}.", node.cluster_domain()),
            ipv6: server.is_ipv6(),
            strict: true,
        };
        let plan = Plan {
            role: Role::ClusterDns,
            source,
            protocol: Protocol::Udp,
            server: (server, DNS_PORT).into(),
            query: Some(query),
            size: None,
            timeout,
        };
        let socket = Opened::for_plan(&plan).ok()?.ok()?;
        let Response::Dns(answer) = tokio::time::timeout(timeout, socket.run(plan)).await.ok()?
        else {
            return None;
        };
        answer.addresses.first().map(|address| target.at(*address))
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.ports
            .iter()
            .filter(|(protocol, _)| *protocol == Protocol::Udp)
            .map(|(_, server)| server.ip())
            .collect()
    }

    /// With the endpoints on this node, since other nodes' requests arrive translated.
    pub fn targets(&self, node: &Node) -> Vec<Target> {
        let target = |(protocol, server): (Protocol, SocketAddr)| Target {
            protocol,
            address: Some(server.ip()),
            port: server.port(),
        };
        let endpoints = self.ports.iter().flat_map(|&(protocol, server)| {
            node.endpoints(protocol, server)
                .iter()
                .map(move |endpoint| (protocol, *endpoint))
        });
        let local = endpoints
            .filter(|(_, endpoint)| node.namespaces().any(|here| here.owns(endpoint.ip())));
        self.ports
            .iter()
            .copied()
            .chain(local)
            .map(target)
            .collect()
    }

    pub fn dry_run(&self, node: &Node, effort: Effort) -> Vec<String> {
        self.sources
            .chosen
            .iter()
            .flat_map(|source| effort.describe(node, &self.plans(node, source, effort)))
            .collect()
    }

    pub async fn run(&self, session: &mut Session, effort: Effort) -> Result<()> {
        let is_cut = self.ports.len() > MAX_PORTS && !effort.all_endpoints;
        let cut = is_cut.then(|| {
            format!(
                "Only {MAX_PORTS} of its {} ports were probed; --all-endpoints takes them all.",
                self.ports.len()
            )
        });
        self.sources
            .notes
            .iter()
            .chain(&self.notes)
            .chain(&cut)
            .for_each(|note| session.note(note));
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

    fn plans(&self, node: &Node, source: &Source, effort: Effort) -> Vec<Plan> {
        // Of a dual-stack Service, a single-stack pod uses only its own half.
        let is_reachable = |server: &SocketAddr| can_reach(node, source.netns.id, server.ip());
        let has_any = self.ports.iter().any(|(_, server)| is_reachable(server));
        let plan = |&(protocol, server): &(Protocol, SocketAddr)| {
            let strict = node.dns_service().contains(&server.ip());
            let query = Query {
                name: node.default_dns_name(),
                ipv6: server.is_ipv6(),
                strict,
            };
            let query =
                Some(query).filter(|_| protocol == Protocol::Udp && server.port() == DNS_PORT);
            // The source's resolver settings play no part here.
            let source = Source {
                resolv_conf: None,
                ..source.clone()
            };
            Plan {
                role: Role::Main,
                source,
                protocol,
                server,
                query,
                size: None,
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

fn label(node: &Node, ports: &[(Protocol, SocketAddr)]) -> String {
    let Some((protocol, server)) = ports.first() else {
        return String::new();
    };
    let address = match (ports.len(), protocol) {
        (1, Protocol::Udp) => format!("{server}/udp"),
        (1, _) => server.to_string(),
        _ => server.ip().to_string(),
    };
    node.service_name(*protocol, *server)
        .map_or(address.clone(), |name| format!("{name} ({address})"))
}
